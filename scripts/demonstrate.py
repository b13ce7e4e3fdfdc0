"""Save episodes of a scripted pick-and-place controller as a dataset, for --demonstrations."""

import argparse
import itertools
from pathlib import Path

import numpy as np

import jaxpar
from benchmarks.controllers import Obs, pick


def demonstrate(out: Path, episodes: int = 100) -> Path:
    env = jaxpar.make("fetch-pick-and-place")
    clock = itertools.cycle(range(env.horizon))

    def policy(obs: Obs) -> np.ndarray:
        return pick({name: part[None] for name, part in obs.items()}, next(clock))[0]

    return jaxpar.save_dataset(jaxpar.collect(env, policy, episodes=episodes), env, out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--episodes", type=int, default=100)
    print(demonstrate(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
