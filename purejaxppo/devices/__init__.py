"""Compiles the loop for the cores, accelerators and hosts at hand."""
