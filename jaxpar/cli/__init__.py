"""The `jaxpar` command."""
