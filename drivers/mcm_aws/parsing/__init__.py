"""Reads AWS's replies into records."""
