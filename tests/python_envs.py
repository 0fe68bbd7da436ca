"""Tiny Gymnasium environments whose right answers are known. Workers import this, so no JAX."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """It starts at random, moves by its action, and observes its place and its clock."""

    observation_space = spaces.Box(-99, 99, (2,), np.float64)
    action_space = spaces.Discrete(2, start=1)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, pay=1.0, limit=5, fault=None, log=None, render_mode=None):
        self.pay, self.limit, self.fault, self.log = pay, limit, fault, log
        self.obs, self.steps, self.render_mode = np.zeros(2), 0, render_mode
        self.note("+")

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        rng = np.random.default_rng() if self.fault == "unseeded" else self.np_random
        self.obs[:] = rng.uniform(), 0  # the same array every time
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        if self.steps == 100:
            self.fail()
        self.obs += action, 1
        return self.obs, self.pay, False, self.obs[1] >= self.limit, {"clock": self.obs[1]}

    def fail(self):
        if self.fault == "raise":
            raise KeyError("the motor is gone")
        if self.fault == "hang":
            time.sleep(1000)
        if self.fault == "exit":
            os._exit(3)

    def render(self):
        return np.full((6, 8, 3), 40 * self.obs[1], np.uint8)

    def note(self, sign):
        if self.log:
            with Path(self.log).open("a") as file:
                file.write(sign)

    def close(self):
        self.note("-")


def make_walk(**options):
    return Walk(**options)


class Spaces(gymnasium.Env):
    """Pays 1 for each step on which it gets an action from its space, and a legal one."""

    observation_space = spaces.Dict(
        z=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4])]),
        image=spaces.Box(0, 255, (6, 6, 1), np.uint8),
        bits=spaces.MultiBinary(2),
    )

    def __init__(self, actions="box"):
        self.action_space = {
            "box": spaces.Box(np.array([[0.0, -3]]), np.array([[10.0, -1]]), dtype=np.float64),
            "multi": spaces.MultiDiscrete([2, 3], start=[1, -1]),
            "bits": spaces.MultiBinary(3),
            "tuple": spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=4)]),
        }[actions]

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        self.obs = self.observation_space.sample()
        return self.obs, {}

    def step(self, action):
        return self.obs, float(self.action_space.contains(action)), True, False, {}
