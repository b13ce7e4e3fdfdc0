"""Delayed actuators and sensors, which MJX ignores, on C MuJoCo's own buffers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxpar.physics import history
from jaxpar.physics.history import Buffer


class Delays:
    """Each substep adds a sample, so a delayed value is a fixed mix of the last few."""

    def __init__(self, buffers: list[Buffer], mix: Callable[[Buffer], np.ndarray]):
        """`mix` gives the weights of a buffer's samples, oldest first."""
        rows: list[tuple[int, ...]] = []
        terms = []
        for buffer in buffers:
            weights = mix(buffer) if buffer.delay else np.zeros(0)
            for output, address in zip(buffer.outputs, buffer.values[0], strict=True):
                terms += [(len(rows), age, weights[age]) for age in np.flatnonzero(weights)]
                rows.append((output, buffer.start, buffer.samples, address, len(buffer.outputs)))
        columns = np.array(rows, int).reshape(-1, 5).T
        self._output, self._start, self._samples, self._address, self._stride = columns
        row, age, self._weight = np.array(terms).reshape(-1, 3).T
        self._row, self._age = row.astype(int), age.astype(int)

    @classmethod
    def of_actuators(cls, model: mujoco.MjModel) -> "Delays":
        def read(model: mujoco.MjModel, data: mujoco.MjData, buffer: Buffer) -> float:
            return mujoco.mj_readCtrl(model, data, buffer.owner, 0.0, np.zeros(1), -1)[0]

        return cls(history.actuator_buffers(model), _measured_mix(model, read))

    @classmethod
    def of_sensors(cls, model: mujoco.MjModel) -> "Delays":
        def read(model: mujoco.MjModel, data: mujoco.MjData, buffer: Buffer) -> float:
            room = np.zeros(len(buffer.outputs))
            return mujoco.mj_readSensor(model, data, buffer.owner, 0.0, room, -1)[0]

        return cls(history.sensor_buffers(model), _measured_mix(model, read))

    def read(self, buffers: jax.Array, current: jax.Array) -> jax.Array:
        """`current`, with its delayed entries taken from the past."""
        if not self._row.size:
            return current
        row, outputs = self._row, self._output[self._row]
        slot = (self._oldest(buffers)[row] + self._age) % self._samples[row]
        past = buffers[self._address[row] + slot * self._stride[row]]
        return current.at[outputs].set(0.0).at[outputs].add(self._weight * past)

    def record(self, buffers: jax.Array, time: jax.Array, current: jax.Array) -> jax.Array:
        if not self._output.size:
            return buffers
        slot = self._oldest(buffers)
        buffers = buffers.at[self._start + 1].set(slot).at[self._start + 2 + slot].set(time)
        return buffers.at[self._address + slot * self._stride].set(current[self._output])

    def _oldest(self, buffers: jax.Array) -> jax.Array:
        return (jnp.int32(buffers[self._start + 1]) + 1) % self._samples


def _measured_mix(
    model: mujoco.MjModel, read: Callable[[mujoco.MjModel, mujoco.MjData, Buffer], float]
) -> Callable[[Buffer], np.ndarray]:
    """MuJoCo's interpolations are linear in the samples, so its answers to impulses define them."""

    def mix(buffer: Buffer) -> np.ndarray:
        exact = history.with_exact_delays(model)
        data, weights = mujoco.MjData(exact), []
        for impulse in np.eye(buffer.samples):
            data.history[buffer.values[:, 0]] = impulse
            weights.append(read(exact, data, buffer))
        return np.round(weights, 5)

    return mix
