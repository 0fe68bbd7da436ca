"""Every setting and preset. No JAX is imported here, so the command line answers at once."""
