"""When a compiled program may be reused, and how many are kept."""
