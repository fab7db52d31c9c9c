"""A real OpenStack on loopback, projects in it, and a proxy that injects faults."""
