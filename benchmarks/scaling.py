"""Time pick-and-place training over devices, overlap and seeds, on two CPU cores.

Each layout is a process pinned to its cores. All compile first and then take turns, so that they
meet the same machine. Linux only.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

SEEDS = 16
# Two runs that share nothing show what the machine allows: its cores may not be independent.
CEILING = "1 device, beside another run"
# Cores (-1 is the second alone), the part that is timed, and settings.
LAYOUTS: dict[str, tuple[int, str, dict[str, Any]]] = {
    "1 device, 1 core": (1, "all", {"devices": 1}),
    CEILING: (-1, "all", {"devices": 1}),
    "1 device, 2 cores": (2, "all", {"devices": 1}),
    "2 devices, 2 cores": (2, "all", {"devices": 2}),
    "overlap, 2 cores": (2, "all", {"devices": 2, "overlap": True}),
    "collection, 1 core": (1, "collect", {"devices": 1}),
    "learning, 1 core": (1, "learn", {"devices": 1}),
    f"{SEEDS} seeds, 2 devices": (2, "all", {"devices": 2, "seeds": SEEDS}),
}
ITERATIONS = 16


def workload(part: str, settings: dict[str, Any]) -> Callable[[], float]:
    """A function that does some iterations' work, and returns how many."""
    import jax

    import jaxpar
    from jaxpar.engine.devices import pmap_over_seeds
    from jaxpar.training.plan import Plan

    settings = {"platform": "cpu", "overlap": False, **settings}
    config = jaxpar.load_config("fetch-pick-and-place", **settings)
    trainer = Plan(config).runner
    trainer.start()
    trainer.train(trainer.program.sizes.warmup_iterations + 1)  # Until then it does not learn.
    count = max(1, ITERATIONS // config.seeds)
    if part == "all":
        return lambda: len(trainer.train(count)) * count

    program, devices, shared = trainer.program, trainer.devices, trainer.shared
    collect = pmap_over_seeds(program.collect, devices, ("shared", "local"), "local")
    learn = pmap_over_seeds(
        program.learn, devices, ("shared", "local", "local", "local"), "local", donate=(1,)
    )
    actors, replay = trainer.local
    collected = collect(shared, actors)[1:]

    def half() -> float:
        nonlocal actors, replay
        for _ in range(count):
            if part == "collect":
                actors = jax.block_until_ready(collect(shared, actors))[0]
            else:
                replay = jax.block_until_ready(learn(shared, replay, *collected))[1]
        return count

    return half


def serve(name: str, pipe: Connection) -> None:
    cores, part, settings = LAYOUTS[name]
    both = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, both[:cores] if cores > 0 else both[cores:])
    started = time.perf_counter()
    work = workload(part, settings)
    pipe.send(time.perf_counter() - started)
    while pipe.recv():
        started = time.perf_counter()
        iterations = work()
        pipe.send((time.perf_counter() - started) / iterations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--only", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    args = parser.parse_args()
    names = dict.fromkeys(args.only + ["1 device, 1 core"] * (CEILING in args.only))
    context, pipes, start_s = multiprocessing.get_context("spawn"), {}, {}
    for name in names:
        pipes[name], theirs = context.Pipe()
        context.Process(target=serve, args=(name, theirs), daemon=True).start()
        theirs.close()
        start_s[name] = pipes[name].recv()

    samples: dict[str, list[float]] = {name: [] for name in pipes}
    for _ in range(1 + args.repeats):
        for name, pipe in pipes.items():
            together = [pipe, pipes["1 device, 1 core"]] if name == CEILING else [pipe]
            for each in together:
                each.send(True)
            samples[name].append(1e3 * max(each.recv() for each in together))
    for name, (_warm_up, *times) in samples.items():
        pipes[name].send(False)
        spread = {"median": statistics.median(times), "min": min(times), "max": max(times)}
        row = {f"{key}_ms": round(value) for key, value in spread.items()}
        print(json.dumps({"layout": name, **row, "start_s": round(start_s[name], 1)}))


if __name__ == "__main__":
    main()
