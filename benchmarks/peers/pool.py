"""Collection by EnvPool."""

import envpool

from benchmarks.peers.timing import Report, Rollouts, rates, serve


def pool(reference: str, envs: int, threads: int, seconds: float) -> Report:
    made = envpool.make_gymnasium(reference, num_envs=envs, num_threads=threads)
    return rates(Rollouts(made, made.action_space), seconds)


if __name__ == "__main__":
    serve(globals())
