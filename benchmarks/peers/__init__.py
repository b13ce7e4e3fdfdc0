"""jaxpar against other ways to collect and to train, side by side: `python -m benchmarks.peers`."""
