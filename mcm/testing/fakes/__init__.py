"""Stand-ins for a cloud, an API server and the clock."""
