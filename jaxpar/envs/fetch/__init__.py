"""The Fetch tasks of Gymnasium-Robotics, on a model made lean enough to batch."""
