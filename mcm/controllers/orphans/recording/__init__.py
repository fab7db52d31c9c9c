"""What a pass writes down: OrphanVMs, the GuardedCluster's status, logs and metrics."""
