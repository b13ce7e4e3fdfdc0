"""Undo the lean Fetch model's changes one at a time, and measure each against the reference.

The changes of structure cannot be undone in a compiled model. They are what remains when all the
settings are put back.
"""

import argparse
from typing import Any

import mujoco

import jaxpar
from benchmarks import fidelity
from jaxpar.envs.fetch import lean, stock


def stock_weld(physics: Any, reference: mujoco.MjModel) -> None:
    physics.model.eq_solref = reference.eq_solref


def stock_fingers(physics: Any, reference: mujoco.MjModel) -> None:
    for name in lean.FINGERS:
        if mujoco.mj_name2id(physics.model, mujoco.mjtObj.mjOBJ_GEOM, name) >= 0:
            finger, theirs = physics.model.geom(name), reference.geom(name)
            finger.solref, finger.solimp = theirs.solref, theirs.solimp


def stock_solver(physics: Any, reference: mujoco.MjModel) -> None:
    for name in ("iterations", "ls_iterations", "disableflags"):
        setattr(physics.model.opt, name, getattr(reference.opt, name))


def all_stock_settings(physics: Any, reference: mujoco.MjModel) -> None:
    for undo in (stock_weld, stock_fingers, stock_solver):
        undo(physics, reference)
    physics.model.opt.timestep, physics.substeps = stock.TIMESTEP, stock.SUBSTEPS


def no_palm(physics: Any, _: mujoco.MjModel) -> None:
    palm = physics.model.geom(stock.GRIPPER)
    palm.conaffinity = 0


CHANGES = (stock_weld, stock_fingers, stock_solver, all_stock_settings, no_palm)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="fetch-push", choices=list(fidelity.SOLVERS)[1:])
    parser.add_argument("--episodes", type=int, default=192)
    args = parser.parse_args()
    theirs = None
    for change in [None, *CHANGES]:
        env: Any = jaxpar.make(args.task, "native")
        if change:
            change(env.physics, stock.load_spec(env.scene).compile())
        ours = fidelity.Episodes(env, args.episodes)
        theirs = theirs or fidelity.ReferenceEpisodes(args.task, ours.start)
        measures = fidelity.compare(args.task, ours, theirs)
        print(change.__name__ if change else "as shipped", measures, flush=True)


if __name__ == "__main__":
    main()
