"""Experience that enters a run's replay from a dataset, or leaves it."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import jax

from jaxpar.core.errors import JaxparError
from jaxpar.core.precision import in_float32
from jaxpar.core.types import PyTree, Transition, by_path
from jaxpar.envs.hosted_batch import batch_of
from jaxpar.envs.making import Task
from jaxpar.experience.datasets import load_dataset
from jaxpar.experience.episodes import join_steps, split_episodes
from jaxpar.replay import ReplayBuffer
from jaxpar.storage.checkpoints import Checkpoints
from jaxpar.storage.folder import Run
from jaxpar.storage.trust import env_of
from jaxpar.training.trainer import Plan

Preload: TypeAlias = tuple[Callable[..., PyTree], Transition]
"""One of the replay's ways to add steps, and the steps for it."""


def preloads(plan: Plan) -> list[Preload]:
    config, program, found = plan.config, plan.trainer.program, []
    if isinstance(replay := program.replay, ReplayBuffer):
        for key, add, limit in [
            ("prefill", replay.add, "capacity"),
            ("demonstrations", replay.add_demonstrations, "demo_capacity"),
        ]:
            if path := getattr(config, key):
                room = getattr(config.replay, limit)
                found.append((add, load_dataset(path, program.envs.env, (f"replay.{limit}", room))))
    return found


@in_float32
def load_replay(run: str | Path | Run, task: Task | None = None) -> Transition:
    """The replay of a run's newest checkpoint, as flat episodes with their original goals."""
    run = Run.open(run).alone()
    config, store = run.config, Checkpoints(run)
    if config.agent.on_policy:
        raise JaxparError(f"{run.path} has no replay, since its agent is on-policy")
    if not (newest := max(store.steps(), default=0)):
        raise JaxparError(f"{run.path} has no checkpoint of its replay yet")
    checkpoint, like = store.open(newest), batch_of(env_of(run, task)).step_shapes()

    def read(name: str) -> PyTree:
        return checkpoint.local(f"local/replay/ring/{name}", range(config.num_envs))

    data = jax.tree.unflatten(jax.tree.structure(like), [read(f"data/{n}") for n in by_path(like)])
    episodes = []
    for env, (head, size) in enumerate(zip(read("head"), read("size"), strict=True)):
        oldest_first = range(head - size, head)
        stored = jax.tree.map(lambda x, at=(env, oldest_first): x[at], data)
        # The oldest may have lost its start to newer steps.
        episodes += [episode for episode in split_episodes(stored) if episode.step[0] == 0]
    return join_steps(episodes)
