"""Finds clusters, and builds and supervises their controllers."""
