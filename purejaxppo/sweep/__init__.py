"""Carries out a `Plan`: `run` and `resume`."""
