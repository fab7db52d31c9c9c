"""The health checks and firewall rules of `l4-health-checks`."""
