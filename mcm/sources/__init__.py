"""Reads each machine API's objects, and turns them into clusters, Machines and Nodes of `mcm.model`."""
