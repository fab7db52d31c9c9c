"""What a whole project holds, for `mcm audit` and `mcm sweep`."""
