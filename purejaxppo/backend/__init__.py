"""Ways to write a computation that are faster on one kind of device, and mean the same."""
