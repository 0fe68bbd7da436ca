"""Everything that touches files, the clock, the terminal or JAX's configuration."""
