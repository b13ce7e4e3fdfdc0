"""A run's policy, live in a browser."""

import contextlib
import copy
import io
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from jaxpar.core.errors import JaxparError, import_extra
from jaxpar.core.precision import in_float32
from jaxpar.engine import machine
from jaxpar.engine.seeds import check_seed
from jaxpar.envs.making import Task
from jaxpar.outputs.camera import GOAL_COLOUR
from jaxpar.outputs.scenes import Performance, scenery_of
from jaxpar.storage.folder import AgentSource, Run
from jaxpar.storage.policies import load_policy
from jaxpar.storage.tasks import env_of

LOOPBACK, USUAL_PORT = "127.0.0.1", 8080


@in_float32
def play(
    run: str | Path | Run,
    *,
    port: int = USUAL_PORT,
    task: Task | None = None,
    task_options: Mapping[str, Any] | None = None,
    agent: AgentSource | None = None,
    physics: str = "native",
    randomize: bool = True,
    seed: int = 0,
    policy: str = "latest",
    report: Callable[[str], None] = print,
) -> None:
    """Serve the viewer to this machine only, until interrupted. `report` gets its address."""
    if not 0 < port < 2**16:
        raise JaxparError(f"port must be from 1 to 65,535, not {port}")
    check_seed(seed)
    machine.cache_compilations()
    import_extra("mjviser", "play")
    run = Run.open(run).alone()
    file = run.policy_file(policy)
    loaded, saved_at = load_policy(run, policy, agent=agent, task=task), 0.0
    env: Any = env_of(run, task, physics, randomize, task_options)
    loaded.check_fits(env)
    if not (env.physics and (scenery := scenery_of(env))):
        raise JaxparError("only a task with jaxpar's MuJoCo physics can be played. Try `render`.")
    show = Performance(env, loaded, scenery, seed)

    with contextlib.closing(env), _serving(port) as server:
        page = _Page(server, show)
        report(f"http://{LOOPBACK}:{server.get_port()}")
        while True:
            started = time.monotonic()
            if (changed := file.stat().st_mtime) != saved_at:
                show.params = load_policy(run, policy, agent=agent, task=task).params
                page.policy.value = f"{policy}, of {time.strftime('%X', time.localtime(changed))}"
                saved_at = changed
            if server.get_clients():  # With nobody watching, training keeps the processor.
                page.advance()
            time.sleep(max(0, started + env.period / page.speed.value - time.monotonic()))


@contextlib.contextmanager
def _serving(port: int) -> Iterator[Any]:
    class Server(import_extra("viser", "play").ViserServer):  # type: ignore[misc]
        def request_share_url(self, verbose: bool = True) -> None:
            """Any page could ask for this, which would open a public tunnel."""

    with contextlib.redirect_stdout(io.StringIO()):  # It prints a banner.
        server = Server(LOOPBACK, port, label="jaxpar", verbose=False)
    server.gui.configure_theme(show_share_button=False, show_logo=False)
    try:
        yield server
    finally:
        server.stop()


class _Page:
    """The scene and its controls. Their callbacks run in other threads, so they only set flags."""

    def __init__(self, server: Any, show: Performance):
        self._show, gui, model = show, server.gui, show.scenery.model
        self._restarting = threading.Event()
        self._simulated = mujoco.MjData(show.env.physics.model)
        show.restart()
        self._scene = import_extra("mjviser", "play").ViserMujocoScene(server, copy.copy(model), 1)
        self._mouse = self._scene.enable_perturbation()
        self.policy = gui.add_text("Policy", "", disabled=True)
        self._episode = gui.add_text("Episode", "", disabled=True)
        self._paused = gui.add_checkbox("Paused", False)
        self.speed = gui.add_slider("Speed", 0.1, 2.0, 0.1, 1.0)
        gui.add_button("New episode").on_click(lambda _: self._restarting.set())
        gui.add_markdown("To push a body, hold Ctrl or Cmd and drag it with the right button.")
        self._mouse.setup_gui()
        roams = model.njnt and model.jnt_type[0] == int(mujoco.mjtJoint.mjJNT_FREE)
        view, self._scene.camera_tracking_enabled = model.vis.global_, bool(roams)
        self._scene.create_scene_gui(camera_azimuth=view.azimuth, camera_elevation=-view.elevation)
        self._goals = [
            server.scene.add_icosphere(f"/goal{n}", show.goal_radius, GOAL_COLOUR[:3], opacity=0.5)
            for n in range(len(show.goal_points))
        ]

    def advance(self) -> None:
        show = self._show
        if show.over or self._restarting.is_set():
            self._restarting.clear()
            show.restart()
        elif not self._paused.value:
            show.advance(self._push())
        self._scene.update_from_mjdata(show.scenery)
        for marker, point in zip(self._goals, show.goal_points, strict=True):
            marker.position = point + self._mouse.offset
        self._episode.value = f"step {show.steps}, return {show.episode_return:.1f}"

    def _push(self) -> np.ndarray:
        """The mouse's force on the scenery, as forces on the simulated model's joints."""
        seen, data, model = self._show.scenery, self._simulated, self._simulated.model
        mujoco.mj_forward(seen.model, seen)  # The mouse's spring needs inertias and velocities.
        self._mouse.step(seen, paused=False)
        data.qpos, push = self._show.simulation.qpos, np.zeros(model.nv)
        mujoco.mj_fwdKinematics(model, data)
        for body in np.flatnonzero(seen.xfrc_applied.any(axis=1)):
            named = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, seen.body(body).name)
            if (own := body if model.nbody == seen.model.nbody else named) > 0:
                force, torque = np.split(seen.xfrc_applied[body], 2)
                mujoco.mj_applyFT(model, data, force, torque, data.xipos[own], own, push)
        return push.astype(np.float32)
