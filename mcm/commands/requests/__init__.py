"""What a person asks of the controller: approve, keep, restore, pause and resume."""
