"""Turns a kubeconfig, or the pod's service account, into a connection to an API server."""

from mcm.kube.kubeconfig.connector import IN_CLUSTER, Kubeconfig, NoKubeconfig, list_contexts

__all__ = ["IN_CLUSTER", "Kubeconfig", "NoKubeconfig", "list_contexts"]
