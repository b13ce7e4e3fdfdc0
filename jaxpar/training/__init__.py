"""From a config to a trainer, and the host loop that makes a run of it."""
