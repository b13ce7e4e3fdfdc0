"""C MuJoCo, called once per vmapped step from inside the compiled program."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import mujoco
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from mujoco.batch import Batch

from jaxpar.core.types import PyTree
from jaxpar.physics.base import INTEGRATED, Fields, Physics, PhysicsState


class NativePhysics(Physics):
    def __init__(self, model: mujoco.MjModel, substeps: int, fields: Sequence[str], threads: int):
        super().__init__(model, substeps, fields, threads)
        # Devices call in at the same time, and a Batch must not be shared between threads.
        self._idle: defaultdict[int, list[Batch]] = defaultdict(list)
        # Divergence is counted, so MuJoCo need not leave a log file in the user's folder too.
        log = mujoco.MjLogConfig.get()
        log.logto_file &= log.logfile != "MUJOCO_LOG.TXT"
        log.set()

    def forward(self, state: PhysicsState) -> Fields:
        return self._call(Batch.forward, state, self.fields)[0]

    def _advance(self, state: PhysicsState) -> tuple[PhysicsState, Fields, jax.Array]:
        step = functools.partial(Batch.step, nstep=self.substeps)
        arrays, warned = self._call(step, state, (*INTEGRATED, *self.fields))
        state = state._replace(**{name: arrays[name] for name in INTEGRATED})
        return state, {name: arrays[name] for name in self.fields}, warned

    def _call(
        self, run: Callable[[Batch], None], state: PhysicsState, names: Sequence[str]
    ) -> tuple[Fields, jax.Array]:
        like = (self._blank(names), np.zeros((), bool))
        return _host_call(functools.partial(self._simulate, run, like[0]), like, state)

    def _simulate(
        self, run: Callable[[Batch], None], wanted: dict[str, np.ndarray], state: PhysicsState
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        worlds = state.qpos.shape[:-1]
        count = math.prod(worlds)
        try:
            batch = self._idle[count].pop()
        except IndexError:
            batch = Batch(self.model, count, self.threads)
        outputs = {name: batch.bind(name) for name in wanted}
        for name, value in state._asdict().items():
            rows = batch.bind(name)
            rows[...] = np.asarray(value).reshape(rows.shape)
        batch.warning[...] = 0
        run(batch)
        arrays = {
            name: outputs[name].astype(np.float32).reshape(worlds + blank.shape)
            for name, blank in wanted.items()
        }
        # MuJoCo resets a world that diverges, and only its warning count tells.
        warned = batch.warning[:, :, 1].any(axis=1).reshape(worlds)
        self._idle[count].append(batch)
        return arrays, warned


def _host_call(function: Callable[[PyTree], PyTree], like: PyTree, argument: PyTree) -> PyTree:
    """Call a NumPy function from compiled code. Under `vmap` it gets the whole batch at once."""

    def write_in_place(_context: Any, buffers: PyTree, argument: PyTree) -> None:
        results = function(jax.tree.map(np.asarray, argument))
        jax.tree.map(lambda buffer, result: np.copyto(np.asarray(buffer), result), buffers, results)

    # pure_callback costs more, and can deadlock with several CPU devices, but it alone
    # brings an accelerator's arrays to the host.
    return jax.lax.platform_dependent(
        argument,
        cpu=buffer_callback(write_in_place, like, vmap_method="broadcast_all"),
        default=functools.partial(jax.pure_callback, function, like, vmap_method="broadcast_all"),
    )
