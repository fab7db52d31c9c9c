"""The API-server freeze, the overshooting freeze and the mark on unmanaged Nodes."""
