"""The `jaxpar` command, with the probe tasks among its own."""

import sys

from jaxpar.cli.main import main
from jaxpar.core.registry import Entry
from jaxpar.envs import TASKS

PROGRAM = (sys.executable, "-m", "tests.with_probes")
PROBES = {
    name.lower(): Entry(f"tests.probes:{name}", "a probe")
    for name in ("Treadmill", "Point", "Wide", "Slider", "Faulty", "Nested", "NestedChoices")
}

if __name__ == "__main__":
    TASKS.update(PROBES)
    sys.exit(main())
