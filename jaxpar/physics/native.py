"""C MuJoCo, called once per vmapped step from inside the compiled program."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence

import jax
import mujoco
import numpy as np
from mujoco.batch import Batch

from jaxpar.core.host_calls import host_call
from jaxpar.physics import history
from jaxpar.physics.base import Physics
from jaxpar.physics.fields import SENSOR_STAGES, Fields
from jaxpar.physics.state import PhysicsState

_WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class NativePhysics(Physics):
    name = "native"

    def _prepare(self) -> None:
        # Devices call in at the same time, and a Batch must not be shared between threads.
        self._idle: defaultdict[int, list[Batch]] = defaultdict(list)
        self._skipped = [s for s in SENSOR_STAGES if s.is_skipped(self.model, self.fields)]
        self._default_row = np.empty(mujoco.mj_stateSize(self.model, _WHOLE_STATE))
        mujoco.mj_getState(self.model, self._defaults, self._default_row, _WHOLE_STATE)
        # Divergence is counted, so MuJoCo need not leave a log file in the user's folder too.
        log = mujoco.MjLogConfig.get()
        log.logto_file &= log.logfile != "MUJOCO_LOG.TXT"
        log.set()

    def close(self) -> None:
        self._idle.clear()

    def forward(self, state: PhysicsState) -> Fields:
        return self._call(0, state, self.fields)[0]

    def _advance(
        self, state: PhysicsState, substeps: int
    ) -> tuple[PhysicsState, Fields, jax.Array]:
        arrays, warned = self._call(substeps, state, (*self.integrated, *self.fields))
        state = state._replace(**{name: arrays[name] for name in self.integrated})
        return state, {name: arrays[name] for name in self.fields}, warned

    def _call(
        self, substeps: int, state: PhysicsState, names: Sequence[str]
    ) -> tuple[Fields, jax.Array]:
        like = (self.blank(names), np.zeros((), bool))
        return host_call(functools.partial(self._simulate, substeps, like[0]), like, state)

    def _simulate(
        self, substeps: int, wanted: dict[str, np.ndarray], state: PhysicsState
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        worlds = state.qpos.shape[:-1]
        batch = self._loaded(math.prod(worlds), state)
        outputs = {name: batch.bind(name) for name in wanted}
        if self._skipped:
            if substeps > 1:
                batch.step(nstep=substeps - 1)
            outputs |= self._run_skipped_stages(batch)
            substeps = min(substeps, 1)
        if substeps:
            batch.step(nstep=substeps)
        else:
            batch.forward()
        arrays = {
            name: outputs[name].astype(blank.dtype).reshape(worlds + blank.shape)
            for name, blank in wanted.items()
        }
        # MuJoCo resets a world that diverges, and only its warning count tells.
        warned = batch.warning[:, :, 1].any(axis=1).reshape(worlds)
        self._idle[batch.nsim].append(batch)
        return arrays, warned

    def _loaded(self, count: int, state: PhysicsState) -> Batch:
        """A batch that holds these worlds, and nothing of those that it held before."""
        try:
            batch = self._idle[count].pop()
        except IndexError:
            model = history.with_exact_delays(self.model)
            if "energy" in self.fields:
                model.opt.enableflags |= int(mujoco.mjtEnableBit.mjENBL_ENERGY)
            batch = Batch(model, count, self.threads)
        batch.state[...], batch.warning[...] = self._default_row, 0
        for name, part in state.arrays.items():
            rows = batch.bind(name)
            rows[...] = part.reshape(rows.shape)
        if state.time is not None:
            history.restore_times(self.model, batch.time, batch.history)
        for name, values in self.variants.items():
            batch.expand(name)[...] = values[np.asarray(state.variant).ravel()]
        return batch

    def _run_skipped_stages(self, batch: Batch) -> dict[str, np.ndarray]:
        """A batch cannot be told to run them, so each world takes a turn in one `MjData`."""
        model, data = batch.get_model(0), mujoco.MjData(batch.model)
        names = [name for stage in self._skipped for name in stage.fields]
        found = {name: np.empty((batch.nsim, *getattr(data, name).shape)) for name in names}
        for world, row in enumerate(batch.state):
            if self.variants:
                batch.get_model(world, model)
            mujoco.mj_setState(model, data, row, _WHOLE_STATE)
            mujoco.mj_forward(model, data)
            for stage in self._skipped:
                stage.run(model, data)
            for name, rows in found.items():
                rows[world] = getattr(data, name)
        return found
