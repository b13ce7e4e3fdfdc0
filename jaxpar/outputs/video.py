"""A video of a run's policy."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from jaxpar.agents.policy import Policy
from jaxpar.core.errors import JaxparError, import_extra
from jaxpar.core.precision import in_float32
from jaxpar.core.user_code import GYMNASIUM
from jaxpar.engine import machine
from jaxpar.engine.seeds import check_seed
from jaxpar.envs import TASKS
from jaxpar.envs.making import Task
from jaxpar.envs.reference import make_reference
from jaxpar.outputs.camera import Camera, gl_context
from jaxpar.outputs.scenes import Performance, scenery_of
from jaxpar.storage import files
from jaxpar.storage.folder import AgentSource, Run
from jaxpar.storage.policies import load_policy
from jaxpar.storage.tasks import env_of, options_of, task_of

MAX_RATE, MAX_SIDE = 34, 4096  # frames a second, and pixels
MAX_GIF_PIXELS = 10**9  # A GIF is put together in memory.
USUAL_PERIOD, USUAL_STEPS = 0.04, 250


@in_float32
def render(
    run: str | Path | Run,
    out: str | Path,
    *,
    episodes: int | None = None,
    width: int = 640,
    height: int = 480,
    camera: str | None = None,
    task: Task | None = None,
    task_options: Mapping[str, Any] | None = None,
    agent: AgentSource | None = None,
    physics: str = "auto",
    randomize: bool = True,
    seed: int = 0,
    policy: str = "best",
) -> Path:
    """Film whole episodes in real time, as an .mp4 or .gif: by default, enough for 250 steps."""
    out = files.output_path(out, ".mp4", ".gif")
    if not all(2 <= side <= MAX_SIDE and side % 2 == 0 for side in (width, height)):
        raise JaxparError(f"width and height must be even numbers, from 2 to {MAX_SIDE:,}")
    if episodes is not None and episodes < 1:
        raise JaxparError(f"episodes must be at least 1, not {episodes}")
    check_seed(seed)
    machine.cache_compilations()
    import_extra("imageio_ffmpeg", "render")
    run = Run.open(run)
    loaded = load_policy(run, policy, agent=agent, task=task)
    env: Any = env_of(run, task, physics, randomize, task_options)
    loaded.check_fits(env)
    period = env.period or USUAL_PERIOD
    stride = math.ceil(1 / (MAX_RATE * period))
    episodes = episodes or math.ceil(USUAL_STEPS / env.horizon)
    is_gif = out.suffix.lower() == ".gif"
    if is_gif and episodes * env.horizon / stride * width * height > MAX_GIF_PIXELS:
        raise JaxparError("that is too much for a GIF. Lower its size or episodes, or use .mp4.")

    with contextlib.ExitStack() as held:
        if scenery := scenery_of(env):
            held.callback(gl_context(width, height).free)
            lens = held.enter_context(contextlib.closing(Camera(scenery, camera, width, height)))
            frames = _film(Performance(env, loaded, scenery, seed), lens, episodes, stride)
        else:
            name, options = task_of(run, task), options_of(run, task, task_options)
            shown = held.enter_context(_gymnasium_twin(name, options, width, height))
            frames = _film_gymnasium(shown, loaded, episodes, seed, stride)
        _write(frames, out, is_gif, stride * period)
    return out


def _film(show: Performance, lens: Camera, episodes: int, stride: int) -> Iterator[np.ndarray]:
    steps = itertools.count()
    for _ in range(episodes):
        show.restart()
        while not show.over:
            show.advance()
            if next(steps) % stride == 0:
                yield lens.picture(show.goal_points, show.goal_radius)


def _gymnasium_twin(
    task: str, options: Mapping[str, Any], width: int, height: int
) -> gymnasium.Env:
    """A task with no MuJoCo model of its own is drawn by the Gymnasium task that it follows."""
    env_id = TASKS[task].reference if task in TASKS else task.partition(GYMNASIUM)[2]
    if not env_id:
        raise JaxparError(f"{task} has nothing to draw: it is not a MuJoCo task")
    options = {**options, "render_mode": "rgb_array"}
    env = make_reference(env_id, **options)
    if hasattr(env.unwrapped, "mujoco_renderer"):
        gl_context(width, height).free()
        return make_reference(env_id, **options | {"width": width, "height": height})
    return env


def _film_gymnasium(
    env: gymnasium.Env, policy: Policy, episodes: int, seed: int, stride: int
) -> Iterator[np.ndarray]:
    for episode in range(episodes):
        (obs, _), memory = env.reset(seed=seed + episode), None
        for step in itertools.count():
            if step % stride == 0:
                try:
                    yield np.asarray(env.render())
                except gymnasium.error.DependencyNotInstalled as error:
                    raise JaxparError(str(error)) from error
            action, memory = policy.step(obs, memory)
            obs, _, terminated, truncated, _ = env.step(action[()])
            if terminated or truncated:
                break


def _write(frames: Iterator[np.ndarray], out: Path, is_gif: bool, seconds_each: float) -> None:
    imageio = import_extra("imageio.v2", "render")
    # With that guard it starts FFmpeg by a fork, which is unsafe beside JAX's threads.
    os.environ["IMAGEIO_FFMPEG_NO_PREVENT_SIGINT"] = "1"
    gif = {"format": ".gif", "duration": 1000 * seconds_each, "loop": 0}
    mp4 = {"format": "mp4", "fps": 1 / seconds_each, "macro_block_size": 2}
    with (
        files.replacing(out) as file,
        imageio.get_writer(file, **(gif if is_gif else mp4)) as video,
    ):
        for frame in frames:
            video.append_data(frame)
