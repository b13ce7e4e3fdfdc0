"""MuJoCo in JAX: a step made of MJX's stages, and of jaxpar's where those differ from C MuJoCo."""
