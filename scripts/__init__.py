"""Tools around training. Run each from the repository's root with `python -m scripts.NAME`."""
