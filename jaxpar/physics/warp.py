"""MuJoCo Warp, through MJX. Its kernels step all worlds at once, and share one contact buffer."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
from jax.custom_batching import custom_vmap

from jaxpar.core.errors import JaxparError, import_extra
from jaxpar.core.types import PyTree
from jaxpar.physics.base import Physics, UnsupportedModelError
from jaxpar.physics.fields import Fields
from jaxpar.physics.mjx.coverage import missing_fields
from jaxpar.physics.mjx.data import read_fields, read_state, skipped_fields, variant_of, with_state
from jaxpar.physics.mjx.library import collision_driver, mjx
from jaxpar.physics.state import PhysicsState
from jaxpar.physics.variants import covering

CONTACTS_PER_PAIR, CONTACTS_PER_BODY = 8, 8


def buffer_sizes(model: mujoco.MjModel) -> tuple[int, int]:
    """Contacts and constraint rows for one world: what the model states, or else an estimate."""
    pairs = len(list(collision_driver.geom_pairs(model)))
    contacts = min(CONTACTS_PER_PAIR * pairs, CONTACTS_PER_BODY * model.nbody)
    contacts = model.nconmax if model.nconmax >= 0 else contacts
    condim = max([1, *model.geom_condim, *model.pair_dim])
    others = 6 * model.neq + model.nv + model.njnt + 2 * model.ntendon
    rows = model.njmax if model.njmax >= 0 else others + contacts * max(1, 2 * (condim - 1))
    return max(1, contacts), int(rows)


class WarpPhysics(Physics):
    name = "warp"

    def _prepare(self) -> None:
        import_extra("warp", "warp").config.log_level = 30  # Otherwise it prints as it loads.
        types = import_extra("mujoco.mjx.third_party.mujoco_warp._src.types", "warp")
        self._device = jax.local_devices()[0]  # MJX's default may belong to another process.
        if reasons := [*missing_fields(self.fields), *skipped_fields(self)]:
            raise UnsupportedModelError("Warp", reasons)
        try:
            model = mjx.put_model(covering(self.model, self.variants), self._device, "warp")
        except NotImplementedError as error:
            raise UnsupportedModelError("Warp", [str(error)]) from error
        self._model = model.tree_replace({"opt._impl.warn_overflow": 0})
        self._contacts, self._rows = buffer_sizes(self.model)
        flags = types.OverflowType
        # Reaching an iteration limit is allowed, and a bad acceleration is a divergence.
        self._overflows = int(flags.ALL & ~(flags.ITERATIONS | flags.LS_ITERATIONS | flags.BADQACC))
        self._bad, self._overflowed = int(flags.BADQACC), threading.Event()
        data = self._blank_data(1)
        self.working_bytes = 2 * sum(leaf.nbytes for leaf in jax.tree.leaves(data))
        self._repeating = functools.cache(
            lambda *how: _on_all_worlds(jax.jit(functools.partial(self._simulate, *how)))
        )

    def forward(self, state: PhysicsState) -> Fields:
        return self._repeating(mjx.forward, 1)(state)[1]

    def _advance(
        self, state: PhysicsState, substeps: int
    ) -> tuple[PhysicsState, Fields, jax.Array]:
        return self._repeating(mjx.step, substeps)(state)

    def _blank_data(self, worlds: int) -> Any:
        with jax.ensure_compile_time_eval():
            sizes = {"naconmax": worlds * self._contacts, "njmax": self._rows}
            return mjx.make_data(self.model, self._device, "warp", **sizes)

    def _simulate(
        self, run: Callable[[Any, Any], Any], times: int, states: PhysicsState
    ) -> tuple[PhysicsState, Fields, jax.Array]:
        blank = self._blank_data(len(states.qpos))

        def one(state: PhysicsState) -> tuple[PhysicsState, Fields, jax.Array]:
            model = variant_of(self, self._model, state)
            data = with_state(blank, state)
            data = jax.lax.scan(lambda data, _: (run(model, data), None), data, length=times)[0]
            return read_state(self, state, data), read_fields(self, data), data._impl.overflow

        states, fields, flags = jax.vmap(one)(states)
        diverged = (flags & self._bad) != 0
        overflowed = ((flags & self._overflows) != 0) & ~diverged
        # To raise on one device would leave the others waiting for it.
        note = functools.partial(jax.debug.callback, self._overflowed.set)
        jax.lax.cond(overflowed.any(), note, lambda: None)
        return states, fields, diverged | overflowed

    def raise_faults(self) -> None:
        jax.effects_barrier()
        if self._overflowed.is_set():
            raise JaxparError(
                f"Warp's buffers overflowed, with {self._contacts} contacts and {self._rows} "
                "constraint rows for each world. Give the model more, as in "
                '<size nconmax="200" njmax="1000"/>.'
            )


def _on_all_worlds(function: Callable[[PyTree], PyTree]) -> Callable[[PyTree], PyTree]:
    """A function of one world that, under any nesting of `vmap`, calls `function` once for all."""
    flat = custom_vmap(function)

    @flat.def_vmap
    def merged(size: int, batched: list[PyTree], worlds: PyTree) -> tuple[PyTree, PyTree]:
        def merge(x: jax.Array, has_axis: bool) -> jax.Array:
            return jax.lax.collapse(x if has_axis else jnp.broadcast_to(x, (size, *x.shape)), 0, 2)

        results = flat(jax.tree.map(merge, worlds, batched[0]))
        results = jax.tree.map(lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return lambda world: jax.tree.map(lambda x: x[0], flat(jax.tree.map(lambda x: x[None], world)))
