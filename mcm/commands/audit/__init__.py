"""What a whole cloud account holds, which cluster each resource is marked for, and what it costs."""
