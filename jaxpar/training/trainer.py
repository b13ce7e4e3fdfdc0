"""Training as pure functions of a state."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpar.agents.base import Agent
from jaxpar.agents.hyperparameters import is_traced
from jaxpar.agents.learner import Learner
from jaxpar.agents.policy import Policy
from jaxpar.config.loading import Source, load_config
from jaxpar.config.schema import Config
from jaxpar.core import counter
from jaxpar.core.collectives import sum_over_devices
from jaxpar.core.errors import JaxparError, unknown
from jaxpar.core.precision import in_float32
from jaxpar.core.settings import checked
from jaxpar.core.types import Metrics, PyTree, by_path
from jaxpar.core.user_code import GYMNASIUM
from jaxpar.engine.devices import pmap, shard
from jaxpar.engine.evaluation import play_episodes
from jaxpar.engine.metrics import MetricSums
from jaxpar.engine.program import Local, Shared
from jaxpar.training.assembly import assemble
from jaxpar.training.warm_starts import Preload, preloads, trained_agent


class TrainerState(NamedTuple):
    shared: Shared
    local: Local
    """Envs and replay. On several devices its arrays start with the device axis."""

    @property
    def learner(self) -> PyTree:
        """The agent's own state: networks, optimisers and normalisers."""
        return self.shared.learner


_STATE: Any = TrainerState("shared", "local")  # type: ignore[arg-type]


class Trainer:
    """One agent's training. On one device its methods can be jitted, scanned and vmapped."""

    def __init__(self, config: Config, task: str | None = None):
        """`task` is where the config's task is found, if that is no longer under its own name."""
        self.config, self.program, self.devices = assemble(config, task or config.task)
        self.env, self.sizes = self.program.envs.env, self.program.sizes
        self.iterations = -(-config.total_steps // self.sizes.env_steps)
        """This many make `total_steps`."""
        self._evaluation_envs = self.env.make_batch()
        self._init = self._compiled(self._start, ("shared", "shared", "sharded"), _STATE)
        self._step = self._compiled(self._iterate, (_STATE,), (_STATE, "shared"))
        self._scan = functools.cache(self._compiled_scan)
        self._evaluate = jax.jit(self._play)

    @in_float32
    def init(self, key: jax.Array, **settings: Any) -> TrainerState:
        """The start of a run: with `jax.random.key(n)`, the one that `train` makes for seed n.

        `settings` replace real-valued settings of the agent, such as `lr`, and may be traced.
        """
        agent, key = _with_settings(self.config.agent, settings), _stream(key, 0)
        ids = shard(self.sizes.num_envs, self.devices)
        if len(self.devices) == 1:
            key, ids = jax.device_put(key, self.devices[0]), ids[0]
        datasets = [jax.tree.map(lambda x: x[ids], steps) for _, steps in self._datasets]
        return self._init(agent, key, (ids, datasets))

    @in_float32
    def step(self, state: TrainerState) -> tuple[TrainerState, Metrics]:
        """One iteration. A metric is NaN if nothing, such as an episode's end, gave it a value."""
        return self._step(state)

    @in_float32
    def run(
        self, state: TrainerState, iterations: int | None = None
    ) -> tuple[TrainerState, Metrics]:
        """A scan of `step`, by default for `total_steps`. Metrics have a row for each iteration."""
        return self._scan(self.iterations if iterations is None else iterations)(state)

    @in_float32
    def evaluate(self, state: TrainerState, key: jax.Array) -> Metrics:
        """The deterministic policy's means over `eval_episodes`."""
        agent = state.shared.agent
        given = agent, agent.policy_params(state.learner), _stream(key, 1)
        return self._evaluate(*(jax.device_get(given) if self.devices[1:] else given))

    def policy(self, state: TrainerState) -> Policy:
        return self.learner(state).policy

    def learner(self, state: TrainerState) -> Learner:
        if state.shared.key.ndim > 1:
            raise JaxparError(
                "this state is of several agents. Take one with "
                "jax.tree.map(lambda x: x[0], states)."
            )
        # A copy outlives a state that is then donated to `step`.
        agent, own = jax.tree.map(_copied, (state.shared.agent, state.learner))
        return Learner(agent, own, self.env)

    @functools.cached_property
    def _datasets(self) -> list[Preload]:
        with jax.ensure_compile_time_eval():
            return preloads(self.config, self.program)

    def _start(self, agent: Agent, key: jax.Array, own: PyTree) -> TrainerState:
        env_ids, datasets = own
        shared, local = self.program.init(agent, key, env_ids)
        trained = trained_agent(self.config, shared.learner, logging.getLogger("jaxpar").warning)
        leaves = [trained.get(name, x) for name, x in by_path({"learner": shared.learner}).items()]
        learner = jax.tree.unflatten(jax.tree.structure(shared.learner), leaves)
        shared = shared._replace(learner=learner)
        for (add, _), steps in zip(self._datasets, datasets, strict=True):
            shared, local = self.program.preload(add, shared, local, steps)
        return TrainerState(shared, local)

    def _iterate(self, state: TrainerState, _: None = None) -> tuple[TrainerState, Metrics]:
        shared, local, sums = self.program.iterate(*state)
        metrics = {"env_steps": counter.value(shared.env_steps), **_means(sum_over_devices(sums))}
        return TrainerState(shared, local), metrics

    def _play(self, agent: Agent, params: PyTree, key: jax.Array) -> Metrics:
        envs, count = self._evaluation_envs, self.config.eval_episodes
        return _means(play_episodes(envs, agent, params, key, jnp.arange(count), count))

    def _compiled_scan(self, length: int) -> Callable[..., Any]:
        def scan(state: TrainerState) -> tuple[TrainerState, Metrics]:
            return jax.lax.scan(self._iterate, state, length=length)

        return self._compiled(scan, (_STATE,), (_STATE, "shared"))

    def _compiled(self, function: Callable[..., Any], inputs: Any, outputs: Any) -> Any:
        if len(self.devices) == 1:
            return jax.jit(function)
        return pmap(function, self.devices, inputs, outputs)


@in_float32
def make_trainer(source: Source, *, sizes: str = "auto", **overrides: Any) -> Trainer:
    """The training that `train` would do, with no folder, signal handler or global setting.

    It uses one device unless `devices` is a number.
    """
    if not isinstance(overrides.get("devices"), int):
        jax.devices()  # Once JAX has started, loading a config cannot choose its CPU devices.
    config = load_config(source, sizes, **overrides)
    if config.seeds > 1 or config.sweep or config.overlap:
        raise JaxparError(
            "a trainer has no seeds, sweep or overlap. For several agents, vmap its init over keys "
            "or settings."
        )
    if config.task.startswith(GYMNASIUM):
        raise JaxparError(
            "a Gymnasium env keeps its state in Python, so no pure function can step it. Use "
            "jaxpar.train, with a Watcher."
        )
    return Trainer(dataclasses.replace(config, devices=1) if config.devices == "auto" else config)


def _with_settings(agent: Agent, settings: dict[str, Any]) -> Agent:
    fields = {field.name: field for field in dataclasses.fields(agent)}
    for name, value in settings.items():
        if name not in fields:
            raise unknown("setting of the agent", name, fields)
        if not is_traced(fields[name]):
            raise JaxparError(f"agent.{name} shapes the program, so give it to make_trainer")
        if not isinstance(value, jax.Array):
            checked(f"agent.{name}", value, fields[name])
    return jax.tree.map(jnp.float32, dataclasses.replace(agent, **settings))


def _stream(key: jax.Array, number: int) -> jax.Array:
    """As `seed_keys`. The state holds raw keys, which a checkpoint can store."""
    if isinstance(key, int):
        raise JaxparError(f"give a key, such as jax.random.key({key})")
    return jax.random.key_data(jax.random.fold_in(key, number))


def _copied(array: jax.Array) -> Any:
    return array if isinstance(array, jax.core.Tracer) else np.array(array)


def _means(sums: MetricSums) -> Metrics:
    return {name: total / weight for name, (total, weight) in sums.items()}
