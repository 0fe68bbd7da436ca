"""Environments with gymnax's interface, old or new. They run inside the compiled program."""
