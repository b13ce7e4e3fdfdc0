"""C MuJoCo, called once per vmapped step from inside the compiled program."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import jax
import mujoco
import numpy as np
from mujoco.batch import Batch

from jaxpar.core.host_calls import host_call
from jaxpar.physics.base import DATA, INTEGRATED, Fields, Physics, PhysicsState


class NativePhysics(Physics):
    name = "native"

    def _prepare(self) -> None:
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
        like = (self.blank(names), np.zeros((), bool))
        return host_call(functools.partial(self._simulate, run, like[0]), like, state)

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
        for name in DATA:
            rows = batch.bind(name)
            rows[...] = getattr(state, name).reshape(rows.shape)
        for name, values in self.variants.items():
            batch.expand(name)[...] = values[np.asarray(state.variant).ravel()]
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
