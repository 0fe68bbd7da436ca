"""The kind of device that a program is being traced for."""

from contextlib import AbstractContextManager, nullcontext

import jax

# JAX keys its caches on these.
_platform = jax.make_user_context(None)
run_is_alone = jax.make_user_context(False)  # on its accelerator


def on_cpu() -> bool:
    """Outside `compiling_for`, it goes by JAX's default device."""
    chosen = _platform.value or jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"


def is_bound_by_bytes() -> bool:
    """Whether moving less data is worth a few more kernels: on an accelerator, in a sweep."""
    return not (on_cpu() or run_is_alone.value)


def compiling_for(platform: str) -> AbstractContextManager:
    """Lets any machine trace the program of a "cpu", "gpu" or "tpu"."""
    return nullcontext() if (platform == "cpu") == on_cpu() else _platform(platform)
