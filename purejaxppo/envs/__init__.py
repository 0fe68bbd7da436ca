"""Environments: by id or as objects, with their parameters, behind the `Task` protocol."""
