"""What is checked and kept of one agent at each evaluation."""

import math
from dataclasses import dataclass

import jax
import numpy as np

from jaxpar.runs.config import Config
from jaxpar.runs.folder import Run
from jaxpar.runs.policy import Policy


@dataclass
class Recorder:
    config: Config
    run: Run | None
    """Only the first process writes. The others follow along, to stop when it does."""
    best: tuple[float, float] = (-math.inf, -math.inf)
    failure: str | None = None

    @property
    def finished(self) -> bool:
        return bool(self.failure) or self.best[0] >= (self.config.stop_at_success or math.inf)

    def record(self, line: dict[str, float], policy: Policy) -> bool:
        """Keep `line` and `policy`, unless the agent has failed: it must not replace good ones."""
        self.failure = self.failure or self._diagnose(line, policy)
        if self.failure:
            return False
        score = (line.get("eval/success", 0.0), line["eval/return"])
        self.best = max(self.best, score)
        if self.run:
            for which in ("latest", "best") if score == self.best else ("latest",):
                with self.run.replacing(self.run.policy_file(which)) as file:
                    policy.save(file)
            self.run.log(line)
        return True

    def _diagnose(self, line: dict[str, float], policy: Policy) -> str | None:
        where, limit = f"by step {line['env_steps']:,}", self.config.max_diverged
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((line, policy.params))):
            return (
                f"learning diverged {where}; the saved policies are from before. The usual cause "
                "is too high an agent.lr, or very large rewards."
            )
        if (share := line.get("train/diverged", 0.0)) > limit:
            return (
                f"{share:.1%} of env steps diverged {where}, and max_diverged is {limit:g}. "
                "Check the task for NaNs, or shorten its physics timestep."
            )
        return None
