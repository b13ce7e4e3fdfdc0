"""A task on MJX against the same task on C MuJoCo."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import jax
import mujoco
import numpy as np

from jaxpar.checks.trial import Trial
from jaxpar.core.env import Env
from jaxpar.core.types import PyTree, by_path
from jaxpar.physics import PhysicsState
from jaxpar.physics.mjx.naming import name_of
from jaxpar.physics.state import with_changed, worlds_in

Values: TypeAlias = dict[str, np.ndarray]
"""Sensors, observations and the reward, each as `[step, entry]`."""


class Allowance(NamedTuple):
    """A gap as large as the effect of a `shift` of each joint, plus a `share` of the spread."""

    shift: float
    share: float


ROUNDING, CONTACTS = Allowance(1e-5, 1e-3), Allowance(1e-3, 0.05)
STEPS, FEWEST_STEPS, SHOWN = 256, 16, 5
MOST_STRAYS = 0.25  # share of the steps; a contact or a limit may begin a substep apart


def disagreements(native: Env, mjx: Env, trial: Trial) -> list[str]:
    """Take one step from the same states on both, and name the values that come out otherwise."""
    random = np.random.default_rng(0)
    chosen = random.permutation(np.argwhere(trial.alive & ~np.array(trial.outcomes.diverged)))[
        :STEPS
    ]
    states, actions = jax.tree.map(lambda x: x[*chosen.T], (trial.states, trial.actions))
    on_native = _stepper(native, actions)
    (expected, after), (found, _) = on_native(states), _stepper(mjx, actions)(states)
    touching = np.zeros(len(actions), bool)
    for worlds in worlds_in((states, after)):
        touching |= _touching(native.physics.model, worlds)

    faults: dict[str, str] = {}
    for rows, allowance in ((~touching, ROUNDING), (touching, CONTACTS)):
        if rows.sum() >= FEWEST_STEPS:
            shifted, _ = on_native(_shifted(states, allowance.shift, random))
            faults = dict(_strays(expected, found, shifted, rows, allowance.share)) | faults
    sensors_first = sorted(faults, key=lambda name: not name.startswith("sensor"))
    return [faults[name] for name in sensors_first[:SHOWN]]


def drift(native: Trial, mjx: Trial) -> str:
    """Contacts amplify any difference, so the first step says most about the model."""
    alive = native.alive & mjx.alive
    pairs = zip(*(jax.tree.leaves(trial.outcomes.obs) for trial in (native, mjx)), strict=True)
    gaps = np.max([np.abs(1.0 * a - b).reshape(*alive.shape, -1).max(axis=-1) for a, b in pairs], 0)
    last = alive.any(axis=1).sum()
    rows = [
        f"\n  after step {step:<4}median {np.median(gap):.1e}, worst {gap.max():.1e}"
        for step in sorted({1, min(10, last), last})
        for gap in [gaps[step - 1, alive[step - 1]]]
    ]
    return "the largest gap between the observations of mjx and native:" + "".join(rows)


def _strays(
    expected: Values, found: Values, shifted: Values, rows: np.ndarray, share: float
) -> Iterator[tuple[str, str]]:
    for name, values in expected.items():
        sensitivity = np.percentile(np.abs(shifted[name] - values)[rows], 90, axis=0)
        room = sensitivity + share * values.std(axis=0) + 1e-5 * np.abs(values).max()
        gaps = np.where(rows[:, None], np.abs(found[name] - values), 0)
        if (strays := (gaps > room).sum(axis=0)).max() > MOST_STRAYS * rows.sum():
            place = gaps[:, strays.argmax()].argmax(), strays.argmax()
            message = (
                f"one step from the same state gives {name}[{place[1]}] as {found[name][place]:.4g}"
                f" on mjx and {values[place]:.4g} on native, which rounding and contacts do not "
                "explain. Train with --physics native."
            )
            yield name, message


def _stepper(env: Env, actions: np.ndarray) -> Callable[[PyTree], tuple[Values, PyTree]]:
    """From a batch of states to what their steps give, and to the states after them."""
    model, senses = env.physics.model, "sensordata" in env.physics.fields

    @jax.jit
    @jax.vmap
    def step(state: PyTree, action: jax.Array) -> tuple[dict[str, jax.Array], PyTree]:
        after, outcome = env.step(state, action)
        values = by_path({"observation": outcome.obs, "reward": outcome.reward})
        for world in worlds_in(state)[:1] if senses else ():
            readings = env.physics.forward(world)["sensordata"]
            for sensor, start in enumerate(model.sensor_adr):
                own = readings[start : start + model.sensor_dim[sensor]]
                values[name_of(model, "sensor", sensor)] = own
        return values, after

    def on_host(states: PyTree) -> tuple[Values, PyTree]:
        values, after = jax.device_get(step(states, actions))
        return {k: x.astype(float).reshape(len(x), -1) for k, x in values.items() if x.size}, after

    return on_host


def _shifted(states: PyTree, size: float, random: np.random.Generator) -> PyTree:
    return with_changed(states, "qpos", lambda x: np.float32(x + random.normal(0, size, x.shape)))


def _touching(model: mujoco.MjModel, worlds: PhysicsState) -> np.ndarray:
    data, counts = mujoco.MjData(model), []
    for pose in zip(worlds.qpos, worlds.mocap_pos, worlds.mocap_quat, strict=True):
        data.qpos, data.mocap_pos, data.mocap_quat = pose
        mujoco.mj_fwdPosition(model, data)
        counts.append(data.ncon)
    return np.array(counts) > 0
