"""A copy of `metrics.jsonl` for TensorBoard."""

import time
from collections.abc import Iterable, Mapping

from jaxpar.core.errors import explained, import_extra
from jaxpar.storage.folder import Run


class Board:
    """It starts by writing the run's whole history, so a resume repeats and loses no line."""

    def __init__(self, run: Run):
        self._library, self._folder = (
            import_extra("tensorboardX", "tensorboard"),
            run.path / "tensorboard",
        )
        history = run.metrics
        self._zero = time.time() - (history[-1]["wall_s"] if history else 0)
        with explained(f"cannot write to {self._folder}"):
            self._folder.mkdir(exist_ok=True)
            for old in self._folder.glob("jaxpar.out.tfevents.*"):
                old.unlink()
            prefix = str(self._folder.absolute() / "jaxpar")
            self._writer = self._library.event_file_writer.EventsWriter(prefix)
        self.write(history)

    def write(self, lines: Iterable[Mapping[str, float]]) -> None:
        event, scalar = self._library.proto.event_pb2.Event, self._library.summary.scalar
        with explained(f"cannot write to {self._folder}"):
            for line in lines:
                when = {"step": line["env_steps"], "wall_time": self._zero + line["wall_s"]}
                for name in line.keys() - {"env_steps"}:
                    self._writer.write_event(event(summary=scalar(name, line[name]), **when))
            self._writer.flush()

    def close(self) -> None:
        self._writer.close()
