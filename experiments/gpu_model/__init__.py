"""Compiles for an H100 on a machine with none. Run it as `python -m experiments.gpu_model`."""
