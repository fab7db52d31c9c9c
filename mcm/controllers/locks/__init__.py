"""The controller `vm-locks`: cloud deletion locks, which make the guards hold against other collectors."""
