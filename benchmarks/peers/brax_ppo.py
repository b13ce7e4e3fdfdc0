"""PPO on HalfCheetah in Brax, with MJX and the settings of jaxpar's preset."""

import functools
import itertools
import os
import time

from benchmarks.peers.timing import REPEATS, Report, serve


def ppo(settings: Report, devices: int, iterations: int) -> Report:
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={devices}"
    from brax import envs
    from brax.training.agents.ppo import networks, train

    count, length, hidden = (settings[key] for key in ("num_envs", "rollout_steps", "agent.hidden"))
    minibatches, started, marks = count * length // settings["batch_size"], time.perf_counter(), []
    train.train(
        envs.get_environment("halfcheetah", backend="mjx"),
        num_timesteps=(1 + REPEATS) * iterations * count * length,
        num_evals=2 + REPEATS,
        run_evals=False,
        episode_length=1000,
        num_envs=count,
        unroll_length=length,
        batch_size=count // minibatches,
        num_minibatches=minibatches,
        num_updates_per_batch=round(settings["replay_ratio"]),
        normalize_observations=True,
        network_factory=functools.partial(
            networks.make_ppo_networks,
            policy_hidden_layer_sizes=hidden,
            value_hidden_layer_sizes=hidden,
        ),
        policy_params_fn=lambda steps, *_: marks.append((int(steps), time.perf_counter())),
    )
    marks = marks[-1 - REPEATS :]
    speeds = [(b[0] - a[0]) / (b[1] - a[1]) for a, b in itertools.pairwise(marks)]
    return {"steps_per_s": speeds, "first_call_s": marks[0][1] - started}


if __name__ == "__main__":
    serve(globals())
