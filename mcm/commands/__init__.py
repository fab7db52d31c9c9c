"""What a person asks of mcm, without flags or printing."""
