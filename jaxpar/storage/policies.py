"""A policy's file, which is plain arrays, and a run's policy or whole learner from its files."""

import contextlib
import logging
from pathlib import Path
from typing import Any

import jax
from flax import traverse_util
from jax.tree_util import Partial

from jaxpar.agents.base import Agent
from jaxpar.agents.learner import Learner
from jaxpar.agents.naming import agent_class, agent_name
from jaxpar.agents.policy import Policy
from jaxpar.core.errors import JaxparError
from jaxpar.core.precision import in_float32
from jaxpar.core.settings import checked_group
from jaxpar.core.types import by_path
from jaxpar.envs.making import Task
from jaxpar.storage import files, fingerprint, migrations
from jaxpar.storage.checkpoints import Checkpoints
from jaxpar.storage.folder import AgentSource, Run
from jaxpar.storage.tasks import env_of, is_own_task


def save_policy(policy: Policy, path: Path, **about: Any) -> None:
    about |= {
        "format": migrations.FORMAT_VERSION,
        "agent": {"name": agent_name(policy.agent), **vars(policy.agent)},
        "observation_shapes": policy.observation_shapes,
        "period": policy.period,
        "metadata": dict(policy.metadata),
        "goal_features": "goal_features" in policy.params,
    }
    files.write_arrays(path, by_path(policy.params).items(), about)


@in_float32
def load_policy(
    run: str | Path | Run,
    which: str = "best",
    *,
    agent: AgentSource | None = None,
    task: Task | None = None,
) -> Policy:
    """A run's policy: the `best` by its evaluations, or the `latest`.

    `agent` says where an agent of your own is, if the run cannot. `task` does the same for a task,
    which is needed only if it has `goal_features`.
    """
    run = Run.open(run).alone()
    path = run.policy_file(which)
    if not path.exists():
        raise JaxparError(f"{run.path} has no policy yet. One is saved at each evaluation.")
    about = files.verify(path)
    arrays = migrations.upgraded(about.get("format", 1), files.read_arrays(path))
    params = traverse_util.unflatten_dict(arrays, sep="/")
    if about.get("goal_features"):
        env = env_of(run, task if is_own_task(run, task) else None, randomize=False)
        if not (features := getattr(env, "goal_features", None)):
            raise JaxparError(f"{run.path} was trained with goal_features, which its task has lost")
        params["goal_features"] = Partial(features)
    if settings := about.get("agent"):
        kind = agent_class(run.loadable_agent(settings.pop("name"), agent))
        _warn_if_changed(run, kind)
        loaded = checked_group(kind, "agent.", settings)
    else:
        loaded = run.config_with(agent).agent
    shapes = {name: tuple(shape) for name, shape in about["observation_shapes"].items()}
    return Policy(loaded, params, shapes, about["period"], about.get("metadata", {}))


@in_float32
def load_agent(
    run: str | Path | Run, *, agent: AgentSource | None = None, task: Task | None = None
) -> Learner:
    """The whole learner of a run's newest checkpoint: its parameters, values and policy."""
    run = Run.open(run).alone()
    loaded = run.config_with(agent).agent
    _warn_if_changed(run, type(loaded))
    checkpoint = Checkpoints(run).newest_trained(logging.getLogger("jaxpar").warning)
    with contextlib.closing(env_of(run, task, randomize=False)) as env:
        fresh = jax.jit(lambda key: loaded.init(key, env))(jax.random.PRNGKey(0))
    leaves = []
    for name, like in by_path({"learner": fresh}).items():
        leaves.append(like if (stored := checkpoint.shared(name)) is None else stored)
        if leaves[-1].shape != like.shape:
            raise JaxparError(
                f"{name} is {leaves[-1].shape} in {run.path}, and {like.shape} for this task and "
                "agent. Has one of them changed?"
            )
    return Learner(loaded, jax.tree.unflatten(jax.tree.structure(fresh), leaves), env)


def _warn_if_changed(run: Run, kind: type[Agent]) -> None:
    if changes := fingerprint.changes(run, kind):
        logging.getLogger("jaxpar").warning(changes)
