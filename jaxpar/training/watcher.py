"""How a caller follows a run."""

import logging

from jaxpar.agents.learner import Learner
from jaxpar.storage.folder import Run
from jaxpar.training.plan import Plan


class Watcher:
    """Told how a run is going. Override what you need."""

    def noticed(self, message: str) -> None:
        """Something that the user should know, such as a damaged checkpoint. It is logged."""
        logging.getLogger("jaxpar").warning(message)

    def planned(self, plan: Plan, run: Run, env_steps: int) -> None:
        """The run will go on from `env_steps`. Compilation comes next.

        A sweep that trains in turn gets here once for each of its parts.
        """

    def compiled(self, seconds: float) -> None:
        """Training starts."""

    def logged(self, lines: dict[str, dict[str, float]]) -> None:
        """The new line of each `metrics.jsonl`, by its folder within the run: `.` or `seed-K`."""

    def evaluated(self, learners: dict[str, Learner]) -> None:
        """The agents that those lines are of. They are copies, and may be kept."""

    def should_stop(self) -> bool:
        """Asked after each evaluation, and about once a second. The run then saves and returns."""
        return False

    def saved(self, env_steps: int, seconds: float) -> None:
        """A checkpoint is on the disk, and took `seconds` to write."""

    def profiled(self, seconds: dict[str, float]) -> None:
        """The time split of one iteration."""
