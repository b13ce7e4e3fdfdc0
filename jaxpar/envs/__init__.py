"""The tasks that ship with jaxpar."""

from typing import TYPE_CHECKING

from jaxpar.core.registry import Entry, look_up

if TYPE_CHECKING:
    from jaxpar.core.env import Env
    from jaxpar.physics import Backend

TASKS = {
    f"fetch-{scene}{suffix}": Entry(
        "jaxpar.envs.fetch.task:Fetch",
        f"{gymnasium_name}{suffix[1:].title()}-v4: {aim}",
        {"scene": scene, "dense": bool(suffix)},
    )
    for scene, gymnasium_name, aim in [
        ("reach", "FetchReach", "move the gripper to a point"),
        ("push", "FetchPush", "push a cube to a point on the table"),
        ("pick-and-place", "FetchPickAndPlace", "bring a cube to a point on or above the table"),
    ]
    for suffix in ("", "-dense")
}


def make(task: str, physics: "str | Backend" = "auto") -> "Env":
    """The task called `task`, as one world with pure `reset` and `step` for `jit` and `vmap`."""
    from jaxpar.physics import Backend

    entry = look_up("task", task, TASKS)
    backend = Backend.choose(physics) if isinstance(physics, str) else physics
    return entry.load()(backend, **entry.options)
