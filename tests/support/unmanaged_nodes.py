"""Reads the marks that the guard against unmanaged Nodes sets."""

from mcm.kube.resources import NODES

MARK = "node.machine.sapcloud.io/not-managed-by-mcm"


def marks(client):
    nodes = (each["metadata"] for each in client.list(NODES, dict).items)
    return {node["name"]: node["annotations"][MARK] for node in nodes if MARK in node.get("annotations", {})}
