"""Every measurement that the benchmark makes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxpar.config.loading import load_config
from jaxpar.config.schema import flatten
from jaxpar.engine.devices import cpu_cores
from jaxpar.envs import TASKS

PICK = "fetch-pick-and-place"
COLLECTED = ("pendulum", PICK, "halfcheetah", "humanoid")
HER, PPO = "DDPG+HER training", "PPO training"
ROBOTS = ("Go1JoystickFlatTerrain", "G1JoystickFlatTerrain", "PandaPickCube")
UNRANKED = CHECKING, SOLVING, STARTING, WALKING = "checking", "solving", "starting", "walking"
LEAN = ", lean model"


@dataclass(frozen=True)
class Entry:
    contest: str
    contestant: str
    function: str
    """As `module.function`, within this package."""
    arguments: dict[str, Any]
    venv: str = ""
    """The environment that it needs. The default is this one."""
    ranks: int = 0
    """MPI processes."""
    cache: str = field(default="", compare=False)
    """Entries that name the same one share a compilation cache. Others start cold."""


def entries(quick: bool, out: Path) -> Iterator[Entry]:
    timed = {"seconds": 0.1 if quick else 1.0}
    for task in COLLECTED[:2] if quick else COLLECTED:
        yield from _collection(task, quick, timed)
    for name, plain in [] if quick else [("jaxpar", False), ("plain mjx.step", True)]:
        yield Entry(
            "MJX step", name, "ours.mjx_step", {"task": PICK, "envs": 64, "plain": plain, **timed}
        )
    yield from _training(quick, {"seconds": 0.1 if quick else 3.0})
    yield Entry(SOLVING, "one Gymnasium env", "workers.one_env", {"task": PICK, **timed})
    yield from solving(1 if quick else 5, {"total_steps": 6400} if quick else {}, out)
    for physics in ["native"] if quick else ["native", "mjx"]:
        for cache in ("cold", "cached"):
            arguments = {"preset": PICK, "settings": {"physics": physics}}
            yield Entry(STARTING, f"{physics}, {cache}", "ours.start", arguments, cache=physics)
    yield from () if quick else _playground(timed)


def solving(seeds: int, shortened: dict[str, Any], out: Path, cache: str = "") -> Iterator[Entry]:
    """The preset for each seed, with any settings that shorten it."""
    for seed in range(1, seeds + 1):
        run = {"preset": PICK, "seed": seed, "out": str(out.absolute() / PICK / f"seed-{seed}")}
        run |= {"episodes": 2 if shortened else 200, "settings": shortened}
        yield Entry(SOLVING, "jaxpar", "ours.solve", run, cache=cache)


def _collection(task: str, quick: bool, timed: dict[str, float]) -> Iterator[Entry]:
    cores, contest, given = cpu_cores(), f"{task} collection", {"task": task, **timed}
    is_mujoco = task != "pendulum"

    def sweep(*counts: int) -> tuple[int, ...]:
        return counts[:1] if quick else counts

    for lean in (False, True) if task == PICK else (False,):
        model, label = {**given, "lean": lean}, LEAN * lean
        for envs in sweep(8 * cores) if is_mujoco else sweep(16, 256):
            sync = {**model, "envs": envs, "processes": False}
            yield Entry(contest, "Gymnasium sync" + label, "workers.vector", sync)
            yield Entry(
                contest, "MPI" + label, "workers.mpi", {**model, "envs": envs}, "mpi", cores
            )
        for envs in sweep(cores, 8 * cores):
            apart = {**model, "envs": envs, "processes": True}
            yield Entry(contest, "Gymnasium subprocess" + label, "workers.vector", apart)
    for envs in sweep(64, 256) if is_mujoco else sweep(256, 1024, 4096):
        pool = {"reference": TASKS[task].reference, "envs": envs, "threads": cores, **timed}
        yield Entry(contest, "EnvPool", "pool.pool", pool, "envpool")
        ours = {**given, "envs": envs}
        if is_mujoco:
            yield Entry(contest, "bare mujoco.batch", "ours.bare", ours)
        yield Entry(contest, "jaxpar fused", "ours.fused", {**ours, "physics": "native"})
        yield Entry(contest, "jaxpar make_vec", "ours.vector", {**ours, "physics": "native"})
    for physics in ("mjx", "warp") if is_mujoco and not quick else ():
        ours, venv = {**given, "envs": 16, "physics": physics}, "warp" * (physics == "warp")
        yield Entry(contest, f"jaxpar fused, {physics}", "ours.fused", ours, venv)
        yield Entry(contest, f"jaxpar make_vec, {physics}", "ours.vector", ours, venv)


def _playground(timed: dict[str, float]) -> Iterator[Entry]:
    cores = cpu_cores()
    for name in ROBOTS:
        contest, ours = f"{name} collection", {"task": f"playground:{name}", "envs": 256, **timed}
        yield Entry(contest, "jaxpar fused", "ours.fused", {**ours, "physics": "native"})
        yield Entry(contest, "bare mujoco.batch", "ours.bare", ours)
        for envs in (64, 256):
            pool = {"reference": f"{name}-v1", "envs": envs, "threads": cores, **timed}
            yield Entry(contest, "EnvPool", "pool.pool", pool, "envpool")
            own = {"name": name, "envs": envs, "devices": cores, **timed}
            yield Entry(contest, "Playground's own step", "playground.collect", own, "brax")
    preset, goal = "playground-go1", 25
    yield Entry(WALKING, "jaxpar", "ours.reach", {"preset": preset, "goal": goal})
    same = {"name": ROBOTS[0], "settings": flatten(load_config(preset, "cpu")), "goal": goal}
    yield Entry(WALKING, "rsl_rl on EnvPool", "rsl.ppo", {**same, "threads": cores}, "rsl")
    yield Entry(WALKING, "Brax PPO", "playground.ppo", {**same, "devices": cores}, "brax")


def _training(quick: bool, timed: dict[str, float]) -> Iterator[Entry]:
    cores, settings = cpu_cores(), flatten(load_config(PICK, "cpu"))
    yield Entry(HER, "jaxpar", "ours.train", {"preset": PICK, "physics": "native", **timed})
    # Envs, whether each has a process, and whether the model is the lean one.
    layouts = [(envs * cores, False, lean) for lean in (False, True) for envs in (4, 8)]
    layouts += [(4 * cores, True, False)]
    for name, library in {"SB3": "stable_baselines3", "SBX": "sbx"}.items():
        for envs, processes, lean in layouts[:1] if quick else layouts:
            layout = {"envs": envs, "processes": processes, "lean": lean, "settings": settings}
            arguments = {"library": library, "task": PICK, **layout, **timed}
            yield Entry(HER, name + LEAN * lean, "baselines.her", arguments, "baselines")
    preset = "halfcheetah-ppo"
    yield Entry(PPO, "jaxpar", "ours.train", {"preset": preset, "physics": "native", **timed})
    if not quick:
        yield Entry(PPO, "jaxpar, mjx", "ours.train", {"preset": preset, "physics": "mjx", **timed})
        brax = {"settings": flatten(load_config(preset, "cpu")), "devices": cores, "iterations": 3}
        yield Entry(PPO, "Brax", "brax_ppo.ppo", brax, "brax")
