"""Physics on a CPU: MuJoCo's C engine, called from the compiled loop for a whole block at once.

The call is pure. Its simulators are scratch space, and all that matters in them is overwritten.
"""

import ctypes
import functools
import itertools
import math
import queue
import threading
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback
from mujoco.batch import Batch

from purejaxppo.envs.mujoco.model import Simulation, load_model

_this_thread = threading.local()


def simulate(simulation: Simulation, qpos: Array, qvel: Array, ctrl: Array) -> dict[str, Array]:
    """The simulation's fields, for one environment."""
    stepper = _stepper(simulation)
    # `pure_callback` would copy each array into a JAX array, which takes longer than the physics.
    call = buffer_callback(
        stepper, jax.ShapeDtypeStruct((stepper.width,), jnp.float32), vmap_method="broadcast_all"
    )
    packed = call(jnp.concatenate([qpos, qvel, ctrl], dtype=jnp.float32))
    return {name: packed[part].reshape(shape) for name, (part, shape) in stepper.layout.items()}


class _Stepper:
    def __init__(self, simulation: Simulation) -> None:
        self.frames, self.model = simulation.frames, load_model(simulation.model_file)
        data = mujoco.MjData(self.model)
        _stop_profiler()
        shapes = {name: getattr(data, name).shape for name in simulation.fields}
        ends = list(itertools.accumulate(map(math.prod, shapes.values())))
        self.width = ends[-1]
        self.layout = {
            name: (slice(end - math.prod(shape), end), shape)
            for (name, shape), end in zip(shapes.items(), ends, strict=True)
        }
        self.idle: dict[int, queue.SimpleQueue[_Simulators]] = {}

    def __call__(self, context: Any, output: Any, given: Any) -> None:
        _keep_thread_state()
        results = np.asarray(output).reshape(-1, self.width)
        idle = self.idle.get(len(results)) or self.idle.setdefault(
            len(results), queue.SimpleQueue()
        )
        try:
            simulators = idle.get_nowait()
        except queue.Empty:  # each thread that trains needs its own
            simulators = _Simulators(self.model, len(results), tuple(self.layout))
        simulators.run(np.asarray(given).reshape(len(results), -1), self.frames, results)
        idle.put(simulators)


class _Simulators:
    def __init__(self, model: mujoco.MjModel, count: int, fields: tuple[str, ...]) -> None:
        self.batch = Batch(model, count, nthread=1)
        self.blank = self.batch.state.copy()
        self.coordinates = model.nq + model.nv
        self.qpos_and_qvel = self.batch.state[:, 1 : 1 + self.coordinates]  # after the time
        self.ctrl = self.batch.bind("ctrl")
        self.fields = [self.batch.bind(name).reshape(count, -1) for name in fields]

    def run(self, given: np.ndarray, frames: int, results: np.ndarray) -> None:
        self.batch.state[:] = self.blank  # also the solver's warm start, which is another run's
        self.qpos_and_qvel[:] = given[:, : self.coordinates]
        self.ctrl[:] = given[:, self.coordinates :]
        if frames:
            self.batch.step(nstep=frames)
        else:
            self.batch.forward()
        np.concatenate(self.fields, axis=1, out=results)


def _keep_thread_state() -> None:
    """Python would make a state for XLA's thread at each call and unmap it after, stalling all cores.

    One more claim on it, never released, makes it last as long as the thread.
    """
    if not hasattr(_this_thread, "kept"):
        _this_thread.kept = ctypes.pythonapi.PyGILState_Ensure()


def _stop_profiler() -> None:
    """MuJoCo's bindings time each stage of each step, which for these models is a third of it.

    `set_mjcb_time(None)` only puts that timer back, so it is cleared through the C interface.
    """
    if mujoco.get_mjcb_time() is None:  # a timer of the user's own stays
        library = ctypes.CDLL(str(next(Path(mujoco.__file__).parent.glob("*mujoco.*"))))
        ctypes.c_void_p.in_dll(library, "mjcb_time").value = None


_stepper = functools.cache(_Stepper)
