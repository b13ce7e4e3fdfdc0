"""Collection by CPU workers: Gymnasium's vector envs, and MPI."""

import functools
import time
from typing import Any

import gymnasium
import mujoco
import numpy as np

from benchmarks.peers.timing import Report, Rollouts, rates, serve
from jaxpar.envs import TASKS
from jaxpar.envs.fetch import lean as lean_fetch
from jaxpar.envs.fetch import stock
from jaxpar.envs.reference import make_reference


def make_env(task: str, lean: bool = False) -> gymnasium.Env:
    """The reference task. With `lean`, its own Python code steps jaxpar's Fetch model."""
    env = make_reference(str(TASKS[task].reference), disable_env_checker=True)
    if lean:
        inner = env.unwrapped
        inner.model, inner.n_substeps, start, _ = lean_fetch.build(
            stock.SCENES[task.removeprefix("fetch-")]
        )
        inner.data, inner.initial_qpos, inner.initial_qvel = (
            mujoco.MjData(inner.model),
            start.qpos,
            start.qvel,
        )
        inner._model_names = inner._utils.MujocoModelNames(inner.model)
        # It would steer from positions that are a whole long substep old.
        inner._step_callback = lambda: mujoco.mj_kinematics(inner.model, inner.data)
    return env


def one_env(task: str, seconds: float) -> Report:
    """The yardstick for the machine: one env under random actions."""
    env = make_env(task)

    def episode() -> int:
        env.reset()
        return len([env.step(env.action_space.sample()) for _ in range(env.spec.max_episode_steps)])

    return rates(episode, seconds)


def vector(task: str, envs: int, processes: bool, seconds: float, lean: bool = False) -> Report:
    kind = gymnasium.vector.AsyncVectorEnv if processes else gymnasium.vector.SyncVectorEnv
    made = kind([functools.partial(make_env, task, lean)] * envs)
    return rates(Rollouts(made, made.single_action_space), seconds)


def mpi(task: str, envs: int, seconds: float, lean: bool = False) -> Report:
    """Each rank acts for its own envs, and sends each rollout to rank 0."""
    from mpi4py import MPI

    world: Any = MPI.COMM_WORLD
    made = gymnasium.vector.SyncVectorEnv(
        [functools.partial(make_env, task, lean)] * (envs // world.size)
    )
    rollouts = Rollouts(made, made.single_action_space)
    gathered = np.zeros((world.size, *rollouts.stored.shape), np.float32)

    def work() -> int:
        steps = rollouts()
        world.Gather(rollouts.stored, gathered)
        return int(world.allreduce(steps))

    # Every rank must stop at the same rollout, so all go by the first one's clock.
    report = rates(work, seconds, clock=lambda: world.bcast(time.perf_counter()))
    return report if world.rank == 0 else {}


if __name__ == "__main__":
    serve(globals())
