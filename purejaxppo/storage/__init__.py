"""What is on disk: run folders, checkpoints and policy files, in every released format."""
