"""What training shows on stderr: a live bar on a terminal, and plain lines in a log."""

from typing import Any, Self

import jax
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from jaxpar.outputs.comparing import across_seeds
from jaxpar.storage.folder import Run
from jaxpar.training.plan import Plan
from jaxpar.training.watcher import Watcher

_SHOWN = 6  # of a task's own metrics


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Ctrl-C also ends a `tee` that reads this, and the run has yet to save."""
        self.quiet = True

    def print(self, *objects: Any, **options: Any) -> None:
        try:
            super().print(*objects, **options)
        except OSError:  # After SIGHUP the terminal is gone.
            self.quiet = True


class Display(Watcher):
    def __init__(self) -> None:
        self._console = _Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._bar = Progress(
            *(SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("compiling", total=None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def noticed(self, message: str) -> None:
        if jax.process_index() == 0:
            self._console.print(message)

    def planned(self, plan: Plan, run: Run, env_steps: int) -> None:
        self._console.quiet = jax.process_index() > 0
        self._total = plan.iterations * plan.iteration_steps
        self._bar.update(self._task, description="compiling", completed=env_steps)
        folder = str(run.path) + f", from step {env_steps:,}" * (env_steps > 0)
        for name, text in {**plan.summary(), "folder": folder}.items():
            self._console.print(f"{name:10} {text}")
        cached = " MJX takes a while the first time, and is then cached."
        self._console.print("Compiling..." + cached * plan.summary()["physics"].startswith("mjx"))
        self._bar.start()

    def compiled(self, seconds: float) -> None:
        self._console.print(f"Compiled in {seconds:.1f} s.")
        self._bar.update(self._task, description="training", total=self._total)

    def logged(self, lines: dict[str, dict[str, float]]) -> None:
        line = next(iter(lines.values()))
        parts = [f"{line['env_steps']:>11,} steps", f"{line['wall_s']:5.0f} s"]
        # A sweep's settings are pooled here, and told apart in the final table.
        scores = across_seeds(lines.values())
        for name, spec in (("success", ".2f"), ("return", ".1f")):
            if score := scores.pop(f"eval/{name}", None):
                parts.append(f"{name} {score if len(lines) > 1 else score.median:{spec}}")
        parts.append(f"length {scores.pop('eval/length').median:.0f}")
        own = [name for name in scores if name.startswith(("eval/", "train/curriculum"))]
        own = [name for name in own if name != "eval/diverged" or scores[name].high]
        own = [name for name in own if not name.startswith("eval/reward/")]  # There may be dozens.
        parts += [f"{name.partition('/')[2]} {scores[name].median:.3g}" for name in own[:_SHOWN]]
        if speed := line.get("steps_per_s"):
            minutes, seconds = divmod(round((self._total - line["env_steps"]) / speed), 60)
            left = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
            parts += [f"{speed:,} steps/s" + " each" * (len(lines) > 1), f"{left} left"]
        self._console.print("  ".join(parts))
        self._bar.update(self._task, completed=line["env_steps"])

    def profiled(self, seconds: dict[str, float]) -> None:
        self._console.print("Time for one iteration:")
        for stage, taken in seconds.items():
            self._console.print(
                f"  {stage:24}{1e3 * taken:9.1f} ms{taken / sum(seconds.values()):6.0%}"
            )
