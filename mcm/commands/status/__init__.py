"""What the control cluster's objects say of the controllers and their VMs."""
