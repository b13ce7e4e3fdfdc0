"""Real processes, on loopback only."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import chex
import jax
import psutil
import pytest

import jaxpar
from jaxpar import Hosts, JaxparError
from jaxpar.runs import config_files
from jaxpar.runs.config import flatten
from scripts.launch_local import commands
from tests.helpers import small_config, without_times

WITH_PROBES = """
import sys
from jaxpar.cli.main import main
from jaxpar.core.registry import Entry
from jaxpar.envs import TASKS
TASKS["slider"] = Entry("tests.probes:Slider", "")
sys.exit(main())
"""


@pytest.fixture
def launch(tmp_path):
    """Gives the commands of two processes, and a function that starts one."""
    config = tmp_path / "small.toml"
    config.write_text(config_files.to_toml(flatten(small_config("slider"))))

    with contextlib.ExitStack() as stack:

        def start(command, *more, env=None):
            process = subprocess.Popen(
                [sys.executable, "-c", WITH_PROBES, *command[3:], *more],
                cwd=Path(__file__).parents[1],
                env=os.environ | (env or {}),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield commands(2, [str(config), "--out", str(tmp_path / "run")]), start


def last_words(process, seconds=90):
    errors = process.communicate(timeout=seconds)[1]
    assert process.returncode != 0, errors
    assert "Traceback" not in errors
    return errors


@pytest.mark.parametrize(
    "settings",
    [
        {"devices": 2},
        pytest.param(
            {"devices": 4, "physics": "mjx", "seeds": 2, "overlap": True},
            id="everything",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_two_processes_equal_one_with_the_same_devices(launch, tmp_path, settings):
    pair, start = launch
    flags = ["--host-timeout=30", *["--profile"] * ("overlap" in settings)]
    flags += [
        f"--{key}" if value is True else f"--{key}={value}" for key, value in settings.items()
    ]
    first, second = (start(command, *flags) for command in pair)
    (out, errors), (silence, more) = first.communicate(timeout=200), second.communicate(timeout=60)
    assert (first.returncode, second.returncode) == (0, 0), errors + more
    assert (out.splitlines()[0], silence) == (str(tmp_path / "run"), "")
    assert "in 2 processes" in errors

    single = jaxpar.train(small_config("slider", **settings), tmp_path / "single")
    for name, expected in single.members.items():
        actual = jaxpar.Run(tmp_path / "run" / name)
        assert without_times(actual) == [
            pytest.approx(line, abs=1e-5) for line in without_times(expected)
        ]
        params = [jaxpar.load_policy(run, "latest").params for run in (actual, expected)]
        chex.assert_trees_all_close(*params, atol=1e-5)


@pytest.mark.parametrize(("victim", "logged"), [(0, 1000), (1, 1000), (0, 0)])
def test_killing_one_process_ends_the_other(launch, tmp_path, victim, logged):
    """While training, or before anything is logged, when it is compiling."""
    pair, start = launch
    processes = [start(command, "--total-steps=1e9", "--host-timeout=30") for command in pair]
    metrics, deadline = tmp_path / "run/metrics.jsonl", time.monotonic() + 120
    while not (metrics.exists() and metrics.stat().st_size >= logged):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    port = int(pair[0][pair[0].index("--coordinator") + 1].split(":")[1])
    sockets = psutil.Process(processes[0].pid).net_connections()
    bound = {each.laddr.ip for each in sockets if each.laddr.port == port}
    assert {ip.removeprefix("::ffff:") for ip in bound} == {"127.0.0.1"}
    processes[victim].kill()
    assert "another task died" in last_words(processes[1 - victim], 40)


@pytest.mark.parametrize("lonely", [0, 1])
def test_a_process_that_never_joins_is_given_up_on(launch, lonely):
    pair, start = launch
    assert "not all 2 processes joined" in last_words(start(pair[lonely], "--host-timeout=1"))


def test_processes_with_different_settings_are_refused(launch):
    pair, start = launch
    processes = [start(command, f"--seed={seed}") for seed, command in enumerate(pair)]
    assert all("All processes need the same settings" in last_words(each) for each in processes)


def test_slurm_is_detected_and_all_hear_of_an_occupied_folder(launch, tmp_path):
    pair, start = launch
    (tmp_path / "run").write_text("mine")
    command, (_, address, *_) = pair[0][:-6], pair[0][-6:]
    slurm = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2"}
    slurm["JAX_COORDINATOR_PORT"] = address.split(":")[1]
    processes = [
        start(command, "--detect-cluster", env=slurm | {"SLURM_PROCID": n, "SLURM_LOCALID": n})
        for n in "01"
    ]
    assert all("is not an empty folder" in last_words(each) for each in processes)


@pytest.mark.parametrize(
    ("hosts", "message"),
    [
        (Hosts("127.0.0.1:1"), "need all of --coordinator, --processes and --process-id"),
        (Hosts("127.0.0.1", 2, 0), "must be HOST:PORT"),
        (Hosts("127.0.0.1:1", 2, 2), "from 0 to 1, not 2"),
        (Hosts("127.0.0.1:1", 2, 0), "cannot join.*must be called before"),
    ],
)
def test_a_wrong_place_is_refused_before_any_connection(hosts, message):
    jax.devices()
    with pytest.raises(JaxparError, match=message):
        hosts.join()
