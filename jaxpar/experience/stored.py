"""A run's replay, read from its checkpoint."""

from pathlib import Path

import jax

from jaxpar.core.errors import JaxparError
from jaxpar.core.precision import in_float32
from jaxpar.core.types import PyTree, Transition, by_path
from jaxpar.envs.making import Task
from jaxpar.experience.episodes import join_steps, split_episodes
from jaxpar.storage.checkpoints import Checkpoints
from jaxpar.storage.folder import Run
from jaxpar.storage.tasks import env_of


@in_float32
def load_replay(run: str | Path | Run, task: Task | None = None) -> Transition:
    """The replay of a run's newest checkpoint, as flat episodes with their original goals."""
    run = Run.open(run).alone()
    store, envs = Checkpoints(run), range(run.settings["num_envs"])
    if not (newest := max(store.steps(), default=0)):
        raise JaxparError(f"{run.path} has no checkpoint of its replay yet")
    if not (checkpoint := store.open(newest)).has_local("local/replay/ring/head"):
        raise JaxparError(f"{run.path} has no replay, since its agent is on-policy")
    like = env_of(run, task).make_batch().step_shapes()

    def read(name: str) -> PyTree:
        return checkpoint.local(f"local/replay/ring/{name}", envs)

    data = jax.tree.unflatten(jax.tree.structure(like), [read(f"data/{n}") for n in by_path(like)])
    episodes = []
    for env, (head, size) in enumerate(zip(read("head"), read("size"), strict=True)):
        oldest_first = range(head - size, head)
        stored = jax.tree.map(lambda x, at=(env, oldest_first): x[at], data)
        # The oldest may have lost its start to newer steps.
        episodes += [episode for episode in split_episodes(stored) if episode.step[0] == 0]
    return join_steps(episodes)
