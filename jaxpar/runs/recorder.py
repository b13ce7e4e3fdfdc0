"""What is checked and kept of one agent as it trains."""

import contextlib
import math

import jax

from jaxpar.engine.tally import Tally, accumulate, means
from jaxpar.runs import files
from jaxpar.runs.checkpoints import Checkpoints, Progress
from jaxpar.runs.config import Config
from jaxpar.runs.folder import Run
from jaxpar.runs.policy import Policy
from jaxpar.runs.tensorboard import Board

FAILURE = "failure.txt"


class Recorder:
    """Only the first process writes. The others follow along, to stop when it does."""

    def __init__(self, config: Config, run: Run, progress: Progress, failure: str | None):
        self.config, self.run, self.failure = config, run, failure
        self.counted, self.top_success = progress.counted, progress.top_success
        self.checkpoints = Checkpoints(run)
        self._kept = [step for step in self.checkpoints.steps() if step <= progress.env_steps]
        self._writes = jax.process_index() == 0
        self._board: Board | None = None
        # The saved policy may be from after the checkpoint, and no worse one may replace it.
        self._best = (-math.inf, -math.inf)
        with contextlib.suppress(files.DamagedFileError):
            self._best = tuple(files.verify(run.policy_file("best"))["score"])

    @property
    def finished(self) -> bool:
        return bool(self.failure) or self.top_success >= (self.config.stop_at_success or math.inf)

    def rewind(self, env_steps: int) -> None:
        if self._writes:
            self.run.rewind_metrics(env_steps)
            self.checkpoints.keep_only(self.checkpoints.steps())  # Clears half-written ones.
            if self.config.tensorboard:
                self._board = Board(self.run)

    def close(self) -> None:
        if self._board:
            self._board.close()

    def count(self, rows: Tally) -> None:
        self.counted = accumulate(self.counted, rows)

    def check_learner(self, env_steps: int, finite: bool) -> None:
        if not (finite and all(map(math.isfinite, means(self.counted).values()))):
            self._fail(
                f"learning diverged by step {env_steps:,}; the saved policies and checkpoints are "
                "from before. The usual cause is too high an agent.lr, or very large rewards."
            )

    def check_envs(self, env_steps: int) -> None:
        share, limit = means(self.counted).get("train/diverged", 0.0), self.config.max_diverged
        if share > limit:
            self._fail(
                f"{share:.1%} of env steps diverged by step {env_steps:,}, and max_diverged is "
                f"{limit:g}. Check the task for NaNs, or shorten its physics timestep."
            )

    def record(self, line: dict[str, float], policy: Policy) -> dict[str, float]:
        """Keep an evaluation, and give its line with the training metrics added."""
        line, self.counted = line | means(self.counted), {}
        score = (line.get("eval/success", 0.0), line["eval/return"])
        self.top_success, self._best = max(self.top_success, score[0]), max(self._best, score)
        self.save_latest(policy)
        if self._writes:
            if score == self._best:
                policy.save(self.run.policy_file("best"), score=score)
            self.run.log(line)
            if self._board:
                self._board.write([line])
        return line

    def save_latest(self, policy: Policy) -> None:
        if self._writes:
            policy.save(self.run.policy_file("latest"))

    def prune(self, newest: int) -> None:
        """Remove what a new checkpoint has outdated."""
        (self.run.path / FAILURE).unlink(missing_ok=True)
        self._kept = [*self._kept, newest][-self.config.checkpoints_kept :]
        self.checkpoints.keep_only(self._kept)

    def _fail(self, reason: str) -> None:
        """From now on this agent replaces no policy and no checkpoint."""
        if self.failure:
            return
        self.failure = reason
        if self._writes:
            files.write_text(self.run.path / FAILURE, reason + "\n")
