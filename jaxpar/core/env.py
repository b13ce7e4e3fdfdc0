"""What a task is: one unbatched world with pure `reset` and `step`."""

import functools
from abc import ABC, abstractmethod
from typing import Any

import gymnasium
import jax
from jax.typing import ArrayLike

from jaxpar.core.types import ACHIEVED, DESIRED, Outcome, PyTree, Verdict


class Env(ABC):
    """One world, for `jit` and `vmap`. It neither counts steps nor resets itself."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    horizon: int
    """The time limit, in steps."""
    critic_only: tuple[str, ...] = ()
    """Parts of the observation that no policy may see, as paths such as `arm/forces` or `1`."""
    physics: Any = None
    """For a MuJoCo task, what `backend.load` gave."""
    recentred: tuple[int, ...] = ()
    """Entries of `qpos` that start each step from zero. A video adds them up."""

    @functools.cached_property
    def period(self) -> float | None:
        """The seconds that a step stands for."""
        return self.physics.substeps * self.physics.model.opt.timestep if self.physics else None

    @abstractmethod
    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        """A new state and its observation. A task with random steps keeps a key in its state."""

    @abstractmethod
    def step(self, state: PyTree, action: jax.Array) -> tuple[PyTree, Outcome]:
        """The state one control step later, and what the agent sees of it."""

    def scenery(self) -> Any:
        """An `MjData` to draw in place of the simulated model. Joints follow their namesakes."""
        return None

    def close(self) -> None:
        """Let go of any worker processes and threads. The task can still be used."""
        if self.physics:
            self.physics.close()

    def policy_sees(self, path: str) -> bool:
        return not any(f"{path}/".startswith(f"{part}/") for part in self.critic_only)


class GoalEnv(Env):
    """A task whose observation is a dict of `observation`, `achieved_goal` and `desired_goal`."""

    judges_termination = True
    """Without this, HER infers from the stored episodes which rewards end one."""

    @abstractmethod
    def judge(self, achieved: jax.Array, goal: jax.Array, info: PyTree) -> Verdict:
        """Reward, termination and success for one step. Both `step` and HER call this."""

    def outcome(self, obs: PyTree, info: PyTree = None, diverged: ArrayLike = False) -> Outcome:
        """The outcome of a step that ended in `obs`."""
        reward, terminated, success = self.judge(obs[ACHIEVED], obs[DESIRED], info)
        return Outcome(obs, reward, terminated, diverged, info, {"success": success})
