"""What `mcm audit` and `mcm sweep` need: all that a project holds, its prices, and its removal."""
