"""What is checked and kept of one agent as it trains."""

import contextlib
import math

import jax
import numpy as np

from jaxpar.agents.policy import Policy
from jaxpar.config.schema import Config
from jaxpar.core.types import PyTree
from jaxpar.engine.metrics import MetricSums, accumulate, means
from jaxpar.storage import files
from jaxpar.storage.checkpoints import Checkpoints, Progress
from jaxpar.storage.folder import FAILURE, Run
from jaxpar.storage.policies import save_policy
from jaxpar.storage.tensorboard import Board

_NO_SCORE = (-math.inf, -math.inf)
_FEWEST_DIVERGED = 3  # evaluation episodes that can be called most


class Recorder:
    """Only the first process writes. The others follow along, to stop when it does."""

    def __init__(self, config: Config, run: Run, progress: Progress, failure: str | None):
        self.config, self.run, self.failure = config, run, failure
        self.counted, self.top_success = progress.counted, progress.top_success
        self.top_return = progress.top_return
        self.checkpoints = Checkpoints(run)
        # That of step 0 goes once there is another, so that a resume never silently starts over.
        self._kept = [step for step in self.checkpoints.steps() if 0 < step <= progress.env_steps]
        self._writes = jax.process_index() == 0
        self._board: Board | None = None
        # The saved policy may be from after the checkpoint, and no worse one may replace it.
        self._best = _NO_SCORE
        with contextlib.suppress(files.DamagedFileError):
            self._best = tuple(files.verify(run.policy_file("best"))["score"])

    @property
    def finished(self) -> bool:
        config = self.config
        goals = (self.top_success, config.stop_at_success), (self.top_return, config.stop_at_return)
        reached = (top >= goal for top, goal in goals if top is not None and goal is not None)
        return bool(self.failure) or any(reached)

    def rewind(self, env_steps: int) -> None:
        if self._writes:
            self.run.rewind(env_steps)
            self.checkpoints.keep_only(self.checkpoints.steps())  # Clears half-written ones.
            if self.config.tensorboard:
                self._board = Board(self.run)

    def choose_best_anew(self, env_steps: int, scores: dict[str, float], policy: Policy) -> None:
        """Scores in another task say nothing of which policy is the best at this one."""
        self._best, self.top_success, self.top_return = _NO_SCORE, 0.0, None
        if self._writes:
            self.run.keep_copy(env_steps)
        self._keep_if_best(scores, policy)

    def close(self) -> None:
        if self._board:
            self._board.close()

    def count(self, rows: MetricSums) -> None:
        self.counted = accumulate(self.counted, rows)

    def check_learner(self, env_steps: int, state: PyTree) -> None:
        finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
        losses = (value for name, value in means(self.counted).items() if name.startswith("learn/"))
        if not (finite and all(map(math.isfinite, losses))):
            self._fail(
                f"learning diverged by step {env_steps:,}; the saved policies and checkpoints are "
                "from before. The usual cause is too high an agent.lr."
            )

    def check_envs(self, env_steps: int, scores: dict[str, float]) -> None:
        config, remedy = self.config, "Check the task for NaNs, or shorten its physics timestep."
        diverged, steps = self.counted.get("train/diverged", (0, 0))
        if diverged > config.max_diverged * steps:
            self._fail(
                f"{diverged / steps:.1%} of env steps diverged by step {env_steps:,}, and "
                f"max_diverged is {config.max_diverged:g}. {remedy}"
            )
        # In long episodes a small share of the steps can end them all. The first few to end are
        # no sample, since those that diverge end early.
        _, finished = self.counted.get("train/length", (0, 0))
        in_evaluation = round(scores.get("eval/diverged", 0.0) * config.eval_episodes)
        for kind, lost, episodes, fewest in [
            ("training", diverged, diverged + finished, max(config.num_envs / 2, _FEWEST_DIVERGED)),
            ("evaluation", in_evaluation, config.eval_episodes, _FEWEST_DIVERGED),
        ]:
            if lost >= fewest and lost > max(0.5, config.max_diverged) * episodes:
                self._fail(
                    f"{lost:,.0f} of {episodes:,.0f} {kind} episodes diverged at step "
                    f"{env_steps:,}. {remedy}"
                )

    def record(self, line: dict[str, float], policy: Policy) -> dict[str, float]:
        """Keep an evaluation, and give its line with the training metrics added."""
        line, self.counted = line | means(self.counted), {}
        self.save_latest(policy)
        self._keep_if_best(line, policy)
        if self._writes:
            self.run.log(line)
            if self._board:
                self._board.write([line])
        return line

    def save_latest(self, policy: Policy) -> None:
        if self._writes:
            save_policy(policy, self.run.policy_file("latest"))

    def prune(self, newest: int) -> None:
        """Remove what a new checkpoint has outdated."""
        (self.run.path / FAILURE).unlink(missing_ok=True)
        self._kept = [*self._kept, newest][-self.config.checkpoints_kept :]
        self.checkpoints.keep_only(self._kept)

    def _keep_if_best(self, scores: dict[str, float], policy: Policy) -> None:
        score = (scores.get("eval/success", 0.0), scores["eval/return"])
        if scores.get("eval/diverged", 0.0) > 0.5:
            score = _NO_SCORE
        elif self.top_return is None or score[1] > self.top_return:
            self.top_return = score[1]
        self.top_success, self._best = max(self.top_success, score[0]), max(self._best, score)
        if self._writes and score == self._best:
            save_policy(policy, self.run.policy_file("best"), score=score)

    def _fail(self, reason: str) -> None:
        """From now on this agent replaces no policy and no checkpoint."""
        if self.failure:
            return
        self.failure = reason
        if self._writes:
            files.write_text(self.run.path / FAILURE, reason + "\n")
