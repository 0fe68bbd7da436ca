"""Gymnasium's MuJoCo tasks. Each is written once, in JAX; only the physics has two engines."""
