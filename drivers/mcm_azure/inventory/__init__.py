"""What `mcm audit` and `mcm sweep` need: all that a subscription holds, its prices, and its removal."""
