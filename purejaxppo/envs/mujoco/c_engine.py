"""Physics on a CPU: MuJoCo's C engine, called from the compiled loop for a whole block at once.

The call is pure. Its simulators are scratch space, and all that matters in them is overwritten.
"""

import collections
import ctypes
import functools
import importlib.resources
import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback
from mujoco.batch import Batch

from purejaxppo.envs.mujoco.model import Simulation, load_model
from purejaxppo.system.limits import usable_cores

_LEAST_PER_THREAD = 8  # environments; for fewer, waking a thread takes longer than their physics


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
        self.kind: Any = _WithContactForces if simulation.needs_contact_forces else _Simulators
        data = mujoco.MjData(self.model)
        shapes = {name: getattr(data, name).shape for name in simulation.fields}
        ends = list(itertools.accumulate(map(math.prod, shapes.values())))
        self.width = ends[-1]
        self.layout = {
            name: (slice(end - math.prod(shape), end), shape)
            for (name, shape), end in zip(shapes.items(), ends, strict=True)
        }
        self.idle: dict[tuple[int, int], list[_Simulators]] = collections.defaultdict(list)

    def __call__(self, context: Any, output: Any, given: Any) -> None:
        results = np.asarray(output).reshape(-1, self.width)
        count = len(results)
        with _callers as cores:
            threads = max(1, min(cores, count // _LEAST_PER_THREAD))
            idle = self.idle[count, threads]
            try:
                simulators = idle.pop()
            except IndexError:  # each caller needs its own
                simulators = self.kind(self.model, count, threads, tuple(self.layout))
            simulators.run(np.asarray(given).reshape(count, -1), self.frames, results)
            idle.append(simulators)


class _Simulators:
    def __init__(self, model: mujoco.MjModel, count: int, threads: int, fields: tuple) -> None:
        self.batch = batch = Batch(model, count, threads)
        self.blank = batch.state.copy()
        self.coordinates = batch.model.nq + batch.model.nv
        self.qpos_and_qvel = batch.state[:, 1 : 1 + self.coordinates]  # after the time
        self.ctrl = batch.bind("ctrl")
        self.fields = [batch.bind(name).reshape(batch.nsim, -1) for name in fields]

    def run(self, given: np.ndarray, frames: int, results: np.ndarray) -> None:
        self.batch.state[:] = self.blank  # also the solver's warm start, which is another run's
        self.qpos_and_qvel[:] = given[:, : self.coordinates]
        self.ctrl[:] = given[:, self.coordinates :]
        if frames:
            self.batch.step(nstep=frames)
        else:
            self.batch.forward()
        np.concatenate(self.fields, axis=1, out=results)


class _WithContactForces:
    """`Batch` cannot compute them, so each environment is stepped by a call of its own."""

    def __init__(self, model: mujoco.MjModel, count: int, threads: int, fields: tuple) -> None:
        self.model, self.fields = model, fields
        self.scratch = [mujoco.MjData(model) for _ in range(threads)]
        self.pool = ThreadPoolExecutor(threads, "purejaxppo-physics")

    def run(self, given: np.ndarray, frames: int, results: np.ndarray) -> None:
        model, threads = self.model, len(self.scratch)

        def run_share(thread: int) -> None:
            data = self.scratch[thread]
            for row in range(thread, len(given), threads):
                mujoco.mj_resetData(model, data)
                data.qpos, rest = given[row, : model.nq], given[row, model.nq :]
                data.qvel, data.ctrl = rest[: model.nv], rest[model.nv :]
                mujoco.mj_step(model, data, frames)
                mujoco.mj_rnePostConstraint(model, data)
                results[row] = np.concatenate([getattr(data, x) for x in self.fields], axis=None)

        others = self.pool.map(run_share, range(1, threads))
        run_share(0)
        list(others)


class _Callers:
    """Shares the cores among the threads that lately called at once. No result depends on it.

    While any is inside, MuJoCo's profiler is off: for these models it takes a third of a step.
    """

    def __init__(self) -> None:
        self.cores, self.inside, self.lately = usable_cores(), 0, 1.0
        self.this_thread, self.lock = threading.local(), threading.Lock()
        # `set_mjcb_time(None)` only puts the profiler back, so it is cleared through C.
        files = importlib.resources.files(mujoco).iterdir()
        library = ctypes.CDLL(next(str(file) for file in files if "mujoco." in file.name))
        self.timer = ctypes.c_void_p.in_dll(library, "mjcb_time")

    def __enter__(self) -> int:
        # Python would make a state for XLA's thread at each call and unmap it after, which stalls
        # every core. One more claim on that state, never released, makes it last.
        if not hasattr(self.this_thread, "claim"):
            self.this_thread.claim = ctypes.pythonapi.PyGILState_Ensure()
        with self.lock:
            if not self.inside:
                self.usual_timer, self.timer.value = self.timer.value, None
            self.inside += 1
        self.lately = max(self.inside, 0.999 * self.lately)
        return self.cores // math.ceil(self.lately)

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                self.timer.value = self.usual_timer


_callers = _Callers()
_stepper = functools.cache(_Stepper)
