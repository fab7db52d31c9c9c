"""The controllers that the Operator runs for each cluster. None imports another."""
