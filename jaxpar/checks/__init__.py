"""Finding a task's mistakes before training does."""
