"""Cloud health checks and their firewall rules for LoadBalancer Services."""
