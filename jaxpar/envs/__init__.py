"""The tasks that ship with jaxpar."""

from jaxpar.core.registry import Entry

_FETCH, _HAND = "jaxpar.envs.fetch.task:Fetch", "jaxpar.envs.hand:HandReach"
_SPARSE = {
    f"fetch-{scene}": Entry(_FETCH, aim, {"scene": scene}, f"Fetch{name}-v4")
    for scene, name, aim in [
        ("reach", "Reach", "move the gripper to a point"),
        ("push", "Push", "push a cube to a point on the table"),
        ("slide", "Slide", "hit a puck to a point out of reach"),
        ("pick-and-place", "PickAndPlace", "bring a cube to a point on or above the table"),
    ]
} | {"hand-reach": Entry(_HAND, "touch a finger to the thumb", {}, "HandReach-v3")}
_DENSE = {
    f"{name}-dense": Entry(
        task.target,
        f"{name}, rewarded by distance",
        {**task.options, "dense": True},
        str(task.reference).replace("-v", "Dense-v"),
    )
    for name, task in _SPARSE.items()
}
TASKS = {
    **_SPARSE,
    **_DENSE,
    "halfcheetah": Entry("jaxpar.envs.locomotion:HalfCheetah", "run", {}, "HalfCheetah-v5"),
    "humanoid": Entry("jaxpar.envs.locomotion:Humanoid", "run upright", {}, "Humanoid-v5"),
    "cartpole": Entry("jaxpar.envs.classic:CartPole", "balance a pole", {}, "CartPole-v1"),
    "pendulum": Entry("jaxpar.envs.classic:Pendulum", "swing a rod up", {}, "Pendulum-v1"),
    "bitflip": Entry("jaxpar.envs.bitflip:BitFlip", "match 30 bits, one at a time", {"bits": 30}),
}
