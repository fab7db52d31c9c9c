"""Compute Engine's API: its names, documents, lists and operations."""
