"""jaxpar's tasks, for other trainers."""
