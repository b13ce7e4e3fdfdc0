"""The layout of `MjData.history`: a ring buffer for each actuator and sensor with `nsample`."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

# Of a timestep. MuJoCo compares times to 1e-15 s, so rounding would now and then add a substep.
_EARLY = 1e-6


class Buffer(NamedTuple):
    """It holds the time of its last tick, a cursor, `samples` times, and `samples` values."""

    owner: int
    start: int
    samples: int
    outputs: range
    """What it records, within `ctrl` or `sensordata`."""
    delay: float

    @property
    def times(self) -> np.ndarray:
        return self.start + 2 + np.arange(self.samples)

    @property
    def values(self) -> np.ndarray:
        """As `[sample, output]`."""
        count = self.samples * len(self.outputs)
        return self.times[-1] + 1 + np.arange(count).reshape(self.samples, -1)


def actuator_buffers(model: mujoco.MjModel) -> list[Buffer]:
    return _buffers(model, "actuator", model.actuator_ctrladr, model.actuator_ctrlnum)


def sensor_buffers(model: mujoco.MjModel) -> list[Buffer]:
    return _buffers(model, "sensor", model.sensor_adr, model.sensor_dim)


def _buffers(
    model: mujoco.MjModel, kind: str, firsts: np.ndarray, sizes: np.ndarray
) -> list[Buffer]:
    starts, shapes, delays = (
        getattr(model, f"{kind}_{x}") for x in ("historyadr", "history", "delay")
    )
    return [
        Buffer(n, starts[n], shapes[n, 0], range(firsts[n], firsts[n] + sizes[n]), delays[n])
        for n in np.flatnonzero(starts >= 0).tolist()
    ]


def with_exact_delays(model: mujoco.MjModel) -> mujoco.MjModel:
    """A copy in which a delay of k timesteps is k substeps, however long the episode."""
    model = copy.copy(model)
    for seconds in (model.actuator_delay, model.sensor_delay, model.sensor_interval[:, 0]):
        seconds[seconds > 0] -= _EARLY * model.opt.timestep
    return model


def restore_times(model: mujoco.MjModel, time: np.ndarray, history: np.ndarray) -> None:
    """Undo, in place, what float32 did to the times of a batch of worlds."""

    def on_grid(seconds: np.ndarray) -> np.ndarray:
        return np.round(seconds / model.opt.timestep) * model.opt.timestep

    time[...] = on_grid(time)
    for buffer in (*actuator_buffers(model), *sensor_buffers(model)):
        history[:, buffer.times] = on_grid(history[:, buffer.times])
        tick = history[:, buffer.start]  # An interval need not be a whole number of timesteps.
        near = np.isclose(tick, on_grid(tick), rtol=1e-6, atol=1e-3 * model.opt.timestep)
        tick[near] = on_grid(tick[near])
