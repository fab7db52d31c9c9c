"""Cluster API's objects as clusters of model records."""
