"""Experience kept on the device, and the batches drawn from it."""

from jaxpar.replay.base import Replay
from jaxpar.replay.buffer import ReplayBuffer
from jaxpar.replay.on_policy import Episodes, Minibatches, Sequences
from jaxpar.replay.samplers import HindsightSampler, Sampler
from jaxpar.replay.settings import ReplaySettings

__all__ = [
    "Episodes",
    "HindsightSampler",
    "Minibatches",
    "Replay",
    "ReplayBuffer",
    "ReplaySettings",
    "Sampler",
    "Sequences",
]
