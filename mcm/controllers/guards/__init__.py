"""Two guards for Gardener: one freezes overshooting MachineSets, and one marks unmanaged Nodes."""
