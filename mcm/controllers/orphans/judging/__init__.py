"""Decides what each VM is, and whether its cluster looks sound. It does no I/O."""
