"""What a task is: one unbatched env with pure `reset` and `step`."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import jax
from jax.typing import ArrayLike

from jaxpar.core.batch import EnvBatch
from jaxpar.core.types import ACHIEVED, DESIRED, Episode, Outcome, PyTree, Verdict


class BaseEnv(ABC):
    """What every task has, wherever it is stepped. The engine steps only its batch."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    horizon: int
    """The time limit, in steps."""
    critic_only: tuple[str, ...] = ()
    """Parts of the observation that no policy may see, as paths such as `arm/forces` or `1`."""
    summed_metrics: tuple[str, ...] = ()
    """Metrics that are logged as their sum over an episode, and not as of its last step."""
    averaged_metrics: tuple[str, ...] = ()
    """Metrics that are logged as their mean over an episode."""
    fixed_start = False
    """Its episodes may all start alike, which `check` otherwise takes for a mistake."""
    initial_curriculum: PyTree = None
    """What each training env carries from one episode to the next, at the start of a run."""
    export_metadata: Mapping[str, Any] = {}
    """For whoever deploys the policy, such as joint names. Exports hold it as JSON."""
    physics: Any = None
    """For a MuJoCo task, what `backend.load` gave."""
    recentred: tuple[int, ...] = ()
    """Entries of `qpos` that start each step from zero. A video adds them up."""

    @functools.cached_property
    def period(self) -> float | None:
        """The seconds that a step stands for."""
        return self.physics.substeps * self.physics.model.opt.timestep if self.physics else None

    @abstractmethod
    def make_batch(self) -> EnvBatch:
        """Any number of these envs, which restart themselves."""

    def scenery(self) -> Any:
        """An `MjData` to draw in place of the simulated model. Joints follow their namesakes."""
        return None

    def close(self) -> None:
        """Let go of any worker processes and threads. The task can still be used."""
        if self.physics:
            self.physics.close()

    def policy_sees(self, path: str) -> bool:
        return not any(f"{path}/".startswith(f"{part}/") for part in self.critic_only)


class Env(BaseEnv):
    """One env, for `jit` and `vmap`. It neither counts steps nor resets itself."""

    @abstractmethod
    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        """A new state and its observation. A task with random steps keeps a key in its state.

        In training, a task with a curriculum gets that as a second argument.
        """

    @abstractmethod
    def step(self, state: PyTree, action: jax.Array) -> tuple[PyTree, Outcome]:
        """The state one control step later, and what the agent sees of it."""

    def update_curriculum(self, curriculum: PyTree, episode: Episode) -> PyTree:
        """One env's curriculum for its next training episode, after `episode` has ended."""
        return curriculum

    def make_batch(self) -> EnvBatch:
        return EnvBatch(self)


class BaseGoalEnv(BaseEnv):
    """A task whose observation is a dict of `observation`, `achieved_goal` and `desired_goal`."""

    judges_termination = True
    """Without this, HER infers from the stored episodes which rewards end one."""
    goal_features: Callable[[PyTree], jax.Array] | None = None
    """A method from one observation to the policy's inputs, which is applied after relabelling.

    Without it, networks see `desired_goal - achieved_goal` in place of the achieved goal.
    """

    @abstractmethod
    def judge(self, achieved: jax.Array, goal: jax.Array, info: PyTree) -> Verdict:
        """Reward, termination and success for one step. Both `step` and HER call this."""


class GoalEnv(Env, BaseGoalEnv):
    def outcome(
        self,
        obs: PyTree,
        info: PyTree = None,
        diverged: ArrayLike = False,
        metrics: Mapping[str, ArrayLike] | None = None,
    ) -> Outcome:
        """The outcome of a step that ended in `obs`."""
        reward, terminated, success = self.judge(obs[ACHIEVED], obs[DESIRED], info)
        metrics = {"success": success, **(metrics or {})}
        return Outcome(obs, reward, terminated, diverged, info, metrics)
