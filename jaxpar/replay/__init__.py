"""Experience kept on the device, and the batches drawn from it."""

from jaxpar.replay.buffer import ReplayBuffer, ReplaySettings

__all__ = ["ReplayBuffer", "ReplaySettings"]
