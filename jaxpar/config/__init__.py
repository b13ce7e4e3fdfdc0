"""The settings of a run: their schema, their files, recipes and sweeps."""
