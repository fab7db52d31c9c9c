"""A safety controller that deletes the cloud VMs no Machine owns."""

__version__ = "0.3.0"
