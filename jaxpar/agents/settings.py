"""Settings that several agents have, each with a default of its own."""

from typing import Any

from jaxpar.core.settings import setting


def hidden(*default: int) -> Any:
    return setting(default, "layer widths of each network", at_least=1, at_most=2**16)


def layer_norm() -> Any:
    return setting(False, "normalise each hidden layer")


def lr(default: float) -> Any:
    return setting(default, "step size", above=0)


def gamma(default: float) -> Any:
    return setting(default, "discount", at_least=0, below=1)


def tau(default: float) -> Any:
    return setting(default, "step of a target network towards its own", above=0, at_most=1)


def min_std() -> Any:
    return setting(0.0, "inputs are divided by their spread, or by this if it is more", at_least=0)


def normalize_rewards() -> Any:
    return setting(True, "learn values in units of the rewards' own spread")


def noise(default: float) -> Any:
    return setting(default, "scale of the exploration noise", at_least=0)


def noise_correlation(default: float) -> Any:
    return setting(default, "of the noise from step to step", at_least=0, below=1)


def anneal_steps(default: int) -> Any:
    return setting(default, "env steps over which the schedule runs", at_least=1, at_most=10**15)
