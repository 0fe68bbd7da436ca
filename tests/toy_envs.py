"""Tiny environments whose right answers are known."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    x: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 5
    reward: float = 1.0
    clock: float = 0.0
    obs_scale: float = 1.0
    obs_offset: float = 0.0
    action_scale: float = 1.0
    nan_at: int = -1


class Constant(environment.Environment):
    """The same reward at every step until the time limit. With clock=1 the time is observed."""

    @property
    def default_params(self):
        return Params()

    def reset_env(self, key, params):
        state = State(time=0, x=jax.random.uniform(key, minval=-1, maxval=1))
        return self.get_obs(state, params), state

    def step_env(self, key, state, action, params):
        reward = params.reward * self.reward(state, action, params)
        state = state.replace(time=state.time + 1)
        reward = jnp.where(state.time == params.nan_at, jnp.nan, reward)
        return self.get_obs(state, params), state, reward, self.is_terminated(state, params), {}

    def reward(self, state, action, params):
        return 1.0

    def is_terminated(self, state, params):
        return jnp.array(False)

    def get_obs(self, state, params=None, key=None):
        return jnp.array([params.clock * state.time])

    def action_space(self, params=None):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (1,))


class Sign(Constant):
    """Reward 1 for naming the sign of the hidden start x, which the observation gives away."""

    def get_obs(self, state, params=None, key=None):
        return jnp.array([state.x * params.obs_scale + params.obs_offset])

    def reward(self, state, action, params):
        return 1.0 * (action == (state.x > 0))


class Uneven(Sign):
    """An episode lasts 1 step if x < 0, else until the limit; the reward is 1 a step."""

    def reward(self, state, action, params):
        return 1.0

    def is_terminated(self, state, params):
        return state.x < 0


class Target(Sign):
    """Actions in [0, 10] x [-3, -1], best at (8 + x, -2.6). One outside makes the reward NaN."""

    def action_space(self, params):
        low, high = jnp.array([0.0, -3.0]), jnp.array([10.0, -1.0])
        return spaces.Box(low * params.action_scale, high * params.action_scale, (2,))

    def reward(self, state, action, params):
        miss = (action / params.action_scale - jnp.array([8 + state.x, -2.6])) / jnp.array([5, 1])
        return jnp.where(self.action_space(params).contains(action), -(miss**2).sum(), jnp.nan)


class Masked(Sign):
    """Three of 1,000 actions are legal, and 500 is best. An illegal one makes the reward NaN."""

    def get_obs(self, state, params=None, key=None):
        legal = jnp.zeros(1000, bool).at[jnp.array([7, 500, 999])].set(True)
        return {"x": state.x, "action_mask": legal}

    def action_space(self, params=None):
        return spaces.Discrete(1000)

    def reward(self, state, action, params):
        return jnp.where(self.get_obs(state)["action_mask"][action], 1.0 * (action == 500), jnp.nan)


@struct.dataclass
class AwkwardState(State):
    key: jax.Array


class Awkward(Sign):
    """Its own `step`, a key in its state, and an x that is an int at reset and a float after."""

    def reset(self, key, params):
        return jnp.zeros(1, jnp.int32), AwkwardState(time=0, x=0, key=key)

    def step(self, key, state, action, params):
        state = AwkwardState(time=state.time + 1, x=state.x + 0.5, key=key)
        done, final = state.time >= 4, jnp.array([state.x])
        after = state.replace(time=state.time % 4, x=jnp.where(done, 0, state.x))
        return jnp.array([after.x]), after, state.x, False, done, {"final_observation": final}


class Recall(Sign):
    """x is shown at the start alone. Naming its sign pays at the last step."""

    def get_obs(self, state, params=None, key=None):
        return jnp.array([jnp.sign(state.x) * (state.time == 0)])

    def reward(self, state, action, params):
        return (state.time == params.max_steps_in_episode - 1) * super().reward(
            state, action, params
        )

    def is_terminated(self, state, params):
        return jnp.abs(state.x) * state.time > 3  # so that episodes end out of step


class Picture(Sign):
    """A stripe in a uint8 image, upright if x > 0, at a place that x decides; and the time."""

    def __init__(self, shape=(6, 7, 2), dtype=jnp.uint8):
        self.shape, self.dtype = shape, dtype

    def get_obs(self, state, params=None, key=None):
        rows, columns = jnp.indices(self.shape)[:2]
        stripe = jnp.where(state.x > 0, columns, rows) == jnp.int32(5 * jnp.abs(state.x))
        return {"image": (200 * stripe).astype(self.dtype), "time": jnp.int32(state.time)}

    def observation_space(self, params):
        image = spaces.Box(0, 255, self.shape, self.dtype)
        return spaces.Dict({"image": image, "time": spaces.Discrete(6)})


class Choices(Sign):
    """Two choices, of 2 and 4 options. The sign and option 2 pay; option 3 is illegal."""

    def get_obs(self, state, params=None, key=None):
        return {"x": state.x, "action_mask": jnp.arange(6) != 5}

    def action_space(self, params=None):
        return spaces.Tuple([spaces.Discrete(2), spaces.Discrete(4)])

    def reward(self, state, action, params):
        sign, option = action
        paid = 1.0 * (sign == (state.x > 0)) + (option == 2)
        return jnp.where((sign < 2) & (option < 3), paid, jnp.nan)
