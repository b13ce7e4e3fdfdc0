"""jaxpar's side of each contest, and the bare physics under it."""

import copy
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np
from mujoco.batch import Batch

import jaxpar
from benchmarks import fidelity
from benchmarks.peers.timing import NOISE, ROLLOUT, Report, Rollouts, Scores, hidden, rates, serve
from jaxpar.engine.devices import cpu_cores, find_devices
from jaxpar.envs.fetch import stock
from jaxpar.physics import PhysicsState
from jaxpar.physics.mjx.data import with_state
from jaxpar.physics.mjx.library import mjx
from jaxpar.physics.native import NativePhysics
from jaxpar.training.plan import Plan
from scripts.reproduce import reproduce

PLAIN_SUBSTEPS = 8


def collecting_plan(task: str, physics: str, envs: int) -> Plan:
    """The trainer's own epoch without its updates: policy, physics, resets and storage."""
    find_devices()  # Before anything else uses JAX.
    env = jaxpar.make(task, "native")
    layers = hidden(isinstance(env, jaxpar.GoalEnv))
    config = jaxpar.load_config(
        jaxpar.Config(task=task, num_envs=envs, rollout_steps=ROLLOUT, batch_size=envs),
        physics=physics,
        replay_ratio=1 / ROLLOUT,
        warmup_steps=2**31 - 1,
        replay={"capacity": 2 * envs * env.horizon},
        agent={"hidden": layers, "noise": NOISE, "noise_spread": 0, "noise_correlation": 0},
    )
    return Plan(config)


def first_call(plan: Plan) -> float:
    started = time.perf_counter()
    plan.runner.start()
    return time.perf_counter() - started


def iterations(plan: Plan, seconds: float) -> Report:
    compile_s = first_call(plan)
    report = rates(lambda: len(plan.runner.train(1)) * plan.iteration_steps, seconds)
    return report | {"first_call_s": compile_s}


def fused(task: str, physics: str, envs: int, seconds: float) -> Report:
    return iterations(collecting_plan(task, physics, envs), seconds)


def compile_fused(task: str, physics: str, envs: int, seconds: float) -> Report:
    """Only the first call of `fused`."""
    return {"first_call_s": first_call(collecting_plan(task, physics, envs))}


def parity(task: str, episodes: int) -> Report:
    """MJX against C MuJoCo, under the same controllers."""
    sides = [fidelity.Episodes(jaxpar.make(task, name), episodes) for name in ("mjx", "native")]
    measures = fidelity.compare(task, *sides)
    faults = fidelity.faults(measures)
    return measures | ({"error": f"they differ in {faults}"} if faults else {})


def vector(task: str, physics: str, envs: int, seconds: float) -> Report:
    made = jaxpar.make_vec(task, envs, physics=physics)
    return rates(Rollouts(made, made.single_action_space), seconds)


def recorded(task: str, envs: int) -> tuple[NativePhysics, list[PhysicsState]]:
    """The states that a rollout gives to the physics."""
    made, states = jaxpar.make_vec(task, envs, physics="native"), []
    physics = made.task.physics
    simulate = physics._simulate

    def recording(substeps: int, wanted: Any, state: PhysicsState) -> Any:
        if "qpos" in wanted:
            states.append(jax.tree.map(np.array, state))
        return simulate(substeps, wanted, state)

    physics._simulate = recording
    Rollouts(made, made.single_action_space)()
    return physics, states


def mjx_step(task: str, envs: int, plain: bool, seconds: float) -> Report:
    """With `plain`, a scan of `mjx.step` on a simpler Fetch with no palm, in `PLAIN_SUBSTEPS`."""
    physics, states = recorded(task, envs)
    model, cycle = copy.copy(physics.model), itertools.cycle(states[5::10])
    if plain:
        model.geom(stock.GRIPPER).conaffinity, model.opt.iterations = 0, 4
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        model.opt.timestep *= physics.substeps / PLAIN_SUBSTEPS
    placed, blank = mjx.put_model(model, impl="jax"), mjx.make_data(model, impl="jax")

    def scanned(state: PhysicsState) -> jax.Array:
        substeps, data = PLAIN_SUBSTEPS, with_state(blank, state)
        return jax.lax.scan(lambda d, _: (mjx.step(placed, d), None), data, length=substeps)[0].qpos

    own = jaxpar.Backend("mjx").load(model, physics.substeps, physics.fields)
    step = jax.jit(jax.vmap(scanned if plain else lambda state: own.step(state)[0].qpos))
    return rates(lambda: len(np.asarray(step(next(cycle)))), seconds)


def bare(task: str, envs: int, seconds: float) -> Report:
    """Only the time inside `Batch.step`."""
    physics, states = recorded(task, envs)
    batch, cycle, spent = Batch(physics.model, envs, cpu_cores()), itertools.cycle(states), 0.0

    def rollout() -> int:
        nonlocal spent
        for state in itertools.islice(cycle, ROLLOUT):
            for name, part in state.arrays.items():
                batch.bind(name)[...] = part
            started = time.perf_counter()
            batch.step(nstep=physics.substeps)
            spent += time.perf_counter() - started
        return ROLLOUT * envs

    return rates(rollout, seconds, clock=lambda: spent)


def train(preset: str, physics: str, seconds: float) -> Report:
    return iterations(Plan(jaxpar.load_config(preset, physics=physics)), seconds)


def solve(preset: str, seed: int, out: str, episodes: int, settings: Report) -> Report:
    """A whole run with this process's cache, kept in `out` without its checkpoints."""
    options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    report = reproduce(preset, seed, options, episodes, Path(out), cold=False)
    del report["steps_per_s"]
    return report


def reach(preset: str, goal: float) -> Report:
    """A cold run of a preset, until an evaluation gives that return."""
    with tempfile.TemporaryDirectory() as folder:
        scores = Scores(goal)
        for line in jaxpar.train(preset, folder, seed=1, stop_at_return=goal).metrics:
            scores.add(int(line["env_steps"]), line["wall_s"], line["eval/return"])
        return scores.report()


def start(preset: str, settings: Report) -> Report:
    """Seconds from the start of this process until all is compiled and training begins."""
    with tempfile.TemporaryDirectory() as folder:
        briefly: Report = settings | {"total_steps": 1}
        run = jaxpar.train(preset, folder, **briefly)
        return {"start_s": run.metrics[0]["wall_s"]}


if __name__ == "__main__":
    serve(globals())
