"""What is made from a run: videos, plots and exported policies."""
