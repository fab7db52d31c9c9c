"""Removes what a dead cluster has left in a cloud."""
