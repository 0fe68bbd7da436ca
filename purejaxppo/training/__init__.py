"""The one training loop, and playing whole episodes. All of it is pure."""
