"""Experience kept on the device, and the batches drawn from it."""

from jaxpar.replay.buffer import ReplayBuffer, ReplaySettings
from jaxpar.replay.minibatches import Minibatches

__all__ = ["Minibatches", "ReplayBuffer", "ReplaySettings"]
