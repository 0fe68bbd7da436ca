"""Gymnasium's environments. They run in worker processes, which the compiled program calls."""
