"""Collecting the next rollout while learning from the last.

XLA runs independent scans of one program in turn, so the halves are two programs here.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxpar.core.collectives import sum_over_devices
from jaxpar.core.precision import in_float32
from jaxpar.core.types import PyTree, Transition
from jaxpar.engine.devices import by_process, copy_to, pmap_over_seeds
from jaxpar.engine.metrics import MetricSums
from jaxpar.engine.program import Local, Shared
from jaxpar.engine.runner import Runner


class OverlappedRunner(Runner):
    """The collecting policy is exactly one iteration old, so timing never changes a result."""

    @staticmethod
    def divide(devices: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """Half each, paired within a process. An odd number of devices all do both, in turn."""
        if len(by_process(devices)[0]) % 2:
            return devices, devices
        return devices[1::2], devices[::2]

    def _compile(self) -> None:
        # Collection holds no collective, so it cannot get out of order with the learner's.
        self._collect = pmap_over_seeds(
            self.program.collect, self.collectors, ("shared", "local"), "local"
        )
        self._learn = pmap_over_seeds(
            self._learn_and_count,
            self.learners,
            ("shared", "local", "local", "local"),
            ("shared", "local", "shared"),
            donate=(0, 1),
        )
        actors = copy_to(self.local.actors, self.collectors, "local")
        self.local = self.local._replace(actors=actors)
        # The first iteration has nothing to learn from: a rollout of failed steps stands in.
        _, rollout, counted = self._collect(self._policy_for_collectors(), actors)
        rollout, counted = jax.tree.map(np.zeros_like, jax.device_get((rollout, counted)))
        rollout = rollout._replace(diverged=np.ones_like(rollout.diverged))
        self.pending = copy_to((rollout, counted), self.learners, "local")
        # Storing it changes nothing, and the shared state that comes back is thrown away.
        spare = copy_to(self.shared, self.learners, "shared")
        _, replay, _ = self._learn(spare, self.local.replay, *self.pending)
        self.local = jax.block_until_ready(Local(actors, replay))

    def _run(self, iterations: int) -> list[MetricSums]:
        with ThreadPoolExecutor(max_workers=1) as collector:
            return [self._iterate(collector) for _ in range(iterations)]

    def _iterate(self, collector: ThreadPoolExecutor) -> MetricSums:
        # A program that calls native physics blocks its caller, hence the thread.
        collecting = collector.submit(
            in_float32(self._collect), self._policy_for_collectors(), self.local.actors
        )
        self.shared, replay, counted = self._learn(self.shared, self.local.replay, *self.pending)
        counted = jax.device_get(counted)
        actors, *collected = collecting.result()
        self.local = Local(actors, replay)
        self.pending = copy_to(tuple(collected), self.learners, "local")
        return jax.tree.map(lambda x: x[:, None], counted)

    def _policy_for_collectors(self) -> Shared:
        return jax.block_until_ready(copy_to(self.shared, self.collectors, "shared"))

    def _learn_and_count(
        self, shared: Shared, replay: PyTree, rollout: Transition, collected: MetricSums
    ) -> tuple[Shared, PyTree, MetricSums]:
        shared, replay, counted = self.program.learn(shared, replay, rollout, collected)
        return shared, replay, sum_over_devices(counted)
