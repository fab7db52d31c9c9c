"""The controllers that make VMs: how each one is configured, and how it tags and names what it makes."""
