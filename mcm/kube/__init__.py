"""Talking to Kubernetes: the client, watches, the lease, Events, manifest files and our CRDs."""
