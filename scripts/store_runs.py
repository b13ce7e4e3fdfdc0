"""Store small runs of the current format under tests/stored, for later releases to open.

Run it once for each new format version, and never change the runs of a released one.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

import jaxpar
from jaxpar.storage.migrations import FORMAT_VERSION

TINY: dict[str, Any] = {
    **{"num_envs": 2, "rollout_steps": 20, "batch_size": 8, "replay_ratio": 2, "total_steps": 160},
    **{"eval_every": 80, "eval_episodes": 2, "devices": 2, "checkpoints_kept": 1},
    **{"agent.hidden": [4], "replay.capacity": 200},
}
RUNS: dict[str, dict[str, Any]] = {
    "alone": {"task": "fetch-pick-and-place", "randomize.rules": ["mass *= 0.9..1.2"]},
    "sweep": {"agent.name": "td3", "overlap": True, "sweep.agent.lr": [1e-3, 1e-2]},
    "tqc": {"agent.name": "tqc", "replay.n_step": 2},
    "fastsac": {"agent.name": "fastsac", "agent.critic_hidden": [4], "agent.atoms": 5},
    "dqn": {"agent.name": "dqn", "task": "bitflip", "agent.layer_norm": True},
    "ppo": {"agent.name": "ppo", "task": "pendulum", "agent.desired_kl": 0.01},
    "gru": {"agent.name": "ppo", "task": "cartpole", "agent.rnn_size": 3, "batch_size": 40},
    "in-turn": {"agent.name": "sac", "sweep.agent.activation": ["elu", "gelu"]},
    "ars": {"agent.name": "ars", "task": "cartpole"},
}


def probe(run: jaxpar.Run) -> Any:
    """The action of a run's latest policy on a fixed observation."""
    policy = jaxpar.load_policy(run, "latest")
    obs = {name: np.linspace(0, 1, size) for name, (size,) in policy.observation_shapes.items()}
    return policy.step(obs.get("", obs))[0].tolist()


def main() -> None:
    folder, actions = Path(f"tests/stored/format-{FORMAT_VERSION}"), {}
    for name, settings in RUNS.items():
        run = jaxpar.train("fetch-reach", folder / name, sizes="cpu", **(TINY | settings))
        for lock in run.path.rglob(".lock"):
            lock.unlink()
        actions[name] = {member: probe(each) for member, each in run.members.items()}
    env = jaxpar.make("fetch-reach")
    steps = jaxpar.collect(env, lambda obs: np.full(4, 0.25), episodes=2)
    jaxpar.save_dataset(steps, env, folder / "dataset")
    (folder / "actions.json").write_text(json.dumps(actions, indent=2) + "\n")


if __name__ == "__main__":
    main()
