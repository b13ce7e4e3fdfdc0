"""`jaxpar play`, as far as it can be seen without a browser."""

import shutil
import signal
import socket
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import pytest

import jaxpar
from jaxpar import JaxparError
from jaxpar.outputs.scenes import Performance, scenery_of
from tests.helpers import running, slow, small_config

STORED = Path(__file__).parent / "stored/format-1"


@pytest.mark.slow
def test_it_serves_its_page_to_this_machine_only_until_ctrl_c(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    run = shutil.copytree(STORED / "alone", tmp_path / "run")
    with running("play", str(run), "--port", str(port)) as process:
        address = process.stdout.readline().strip()
        assert address == f"http://127.0.0.1:{port}"
        listening = psutil.Process(process.pid).net_connections()
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert b"<html" in direct.open(address).read()
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 0


@pytest.mark.parametrize("physics", ["native", slow("mjx")])
def test_a_push_lasts_one_step(physics):
    trainer = jaxpar.make_trainer(small_config("slider", physics=physics))
    policy = trainer.policy(trainer.init(np.zeros(2, np.uint32)))
    speeds = []
    for push in (0.0, 5.0):
        show = Performance(trainer.env, policy, scenery_of(trainer.env), seed=0)
        show.restart()
        show.advance(np.full(trainer.env.physics.model.nv, push, np.float32))
        assert not np.any(show.simulation.qfrc_applied)
        speeds.append(show.scenery.qvel[0])
    assert speeds[1] > speeds[0] + 0.01


def test_a_task_with_no_model_cannot_be_played():
    with pytest.raises(JaxparError, match="Try `render`"):
        jaxpar.play(STORED / "ppo")
