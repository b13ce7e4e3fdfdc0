"""Steps outside training: collecting them, and datasets."""
