"""Finds the VMs that nothing owns, records them, and deletes those that are due."""
