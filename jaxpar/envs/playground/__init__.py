"""MuJoCo Playground's envs, on jaxpar's physics."""
