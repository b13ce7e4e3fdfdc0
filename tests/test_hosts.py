"""Real processes, on loopback only."""

import contextlib
import shutil
import signal
import time

import chex
import jax
import psutil
import pytest

import jaxpar
from jaxpar import Hosts, JaxparError
from jaxpar.storage.checkpoints import Checkpoints
from jaxpar.training.memory import job_limits
from scripts.launch_local import arguments_of_each
from tests.helpers import config_file, running, small_config, wait_until, without_times


@pytest.fixture
def launch(tmp_path):
    """Gives the arguments of two processes, and a function that starts one."""
    options = [config_file(tmp_path, small_config("point")), "--out", str(tmp_path / "run")]
    with contextlib.ExitStack() as stack:

        def start(arguments, *more, env=None):
            return stack.enter_context(running(*arguments, *more, env=env))

        yield arguments_of_each(2, "train", options), start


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
        pytest.param({"devices": 2, "physics": "warp"}, id="warp", marks=pytest.mark.warp),
    ],
)
def test_two_processes_equal_one_with_the_same_devices(launch, tmp_path, settings):
    pair, start = launch
    flags = ["--task=slider", "--host-timeout=30", *["--profile"] * ("overlap" in settings)]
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


@pytest.mark.peers
def test_a_playground_env_trains_in_two_processes(launch):
    pair, start = launch
    flags = ["--task=playground:CartpoleBalance", "--replay.capacity=16000", "--eval-episodes=2"]
    processes = [start(command, *flags) for command in pair]
    errors = [each.communicate(timeout=300)[1] for each in processes]
    assert [each.returncode for each in processes] == [0, 0], errors


@pytest.mark.slow
@pytest.mark.parametrize(("victim", "logged"), [(1, 1000), (0, 1000), (0, None)])
def test_killing_one_process_ends_the_other(launch, tmp_path, victim, logged):
    """While training, or before anything is logged, when it is compiling."""
    pair, start = launch
    processes = [start(command, "--total-steps=1e9", "--host-timeout=30") for command in pair]
    awaited = tmp_path / "run" / ("metrics.jsonl" if logged else "run.json")
    wait_until(lambda: awaited.exists() and awaited.stat().st_size > (logged or 0), processes[0])
    port = int(pair[0][pair[0].index("--coordinator") + 1].split(":")[1])
    sockets = psutil.Process(processes[0].pid).net_connections()
    bound = {each.laddr.ip for each in sockets if each.laddr.port == port}
    assert {ip.removeprefix("::ffff:") for ip in bound} == {"127.0.0.1"}
    processes[victim].kill()
    assert "another task died" in last_words(processes[1 - victim], 40)


@pytest.mark.slow
def test_a_signal_to_one_process_saves_both_and_the_run_goes_on_in_any_layout(launch, tmp_path):
    (pair, start), run = launch, jaxpar.Run(tmp_path / "run")
    processes = [start(each, "--total-steps=1e9", "--eval-every=1e5") for each in pair]
    wait_until((run.path / "run.json").exists, processes[0])
    wait_until(lambda: run.metrics, processes[0])
    time.sleep(0.2)
    processes[1].send_signal(signal.SIGTERM)
    assert all("and saved at step" in last_words(each, 20) for each in processes)
    step = Checkpoints(run).steps()[-1]
    shards = {path.name for path in Checkpoints(run).open(step).folder.iterdir()}
    assert shards == {"shared.npz", "local-0.npz", "local-1.npz"}

    in_one = jaxpar.resume(shutil.copytree(run, tmp_path / "one"), total_steps=step + 160)
    options = [str(run.path), f"--total-steps={step + 160}"]
    processes = [start(each) for each in arguments_of_each(2, "resume", options)]
    assert [each.wait(120) for each in processes] == [0, 0], processes[0].communicate()
    params = [jaxpar.load_policy(each, "latest").params for each in (run, in_one)]
    chex.assert_trees_all_close(*params, atol=1e-5)
    assert without_times(run)[-1] == pytest.approx(without_times(in_one)[-1], abs=1e-5)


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
    slurm = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NODEID": "0"}
    slurm["SLURM_STEP_TASKS_PER_NODE"] = "2"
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


SLURM = {"SLURM_JOB_ID": "4097", "SLURM_STEP_NODELIST": "gpu[07-09,12],big", "SLURM_PROCID": "3"}
SLURM |= {"SLURM_STEP_TASKS_PER_NODE": "2(x4),1", "SLURM_NODEID": "1", "SLURM_LOCALID": "1"}
MPI = {f"OMPI_COMM_WORLD_{name}": "1" for name in ("RANK", "LOCAL_RANK")}
MPI |= {f"OMPI_COMM_WORLD_{name}": "2" for name in ("SIZE", "LOCAL_SIZE")}


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (SLURM, ("gpu07:61441", 9, 3, [1])),
        (SLURM | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, ("gpu07:61441", 9, 3, [2, 3])),
        (SLURM | {"CUDA_VISIBLE_DEVICES": "5"}, ("gpu07:61441", 9, 3, None)),
        (SLURM | {"SLURM_NODEID": "4", "SLURM_LOCALID": "0"}, ("gpu07:61441", 9, 3, None)),
        (SLURM | {"JAX_LOCAL_DEVICE_IDS": "0,1"}, ("gpu07:61441", 9, 3, None)),
        (SLURM | {"SLURM_GPUS_PER_TASK": "4"}, ("gpu07:61441", 9, 3, None)),
        (SLURM | {"JAX_COORDINATOR_ADDRESS": "head:5"}, ("head:5", 9, 3, [1])),
        (MPI | {"OMPI_MCA_orte_hnp_uri": "8192.0;tcp://head,other:3"}, ("head:61442", 2, 1, [1])),
    ],
)
def test_a_cluster_and_jaxs_variables_give_the_place(env, expected, monkeypatch):
    """Nothing is joined."""
    monkeypatch.setattr("os.environ", env)
    place = Hosts(detect_cluster=True)._place()
    assert tuple(place.values())[:4] == expected
    assert place["coordinator_bind_address"] == expected[0]


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/7", "job/memory.max"), ("4:memory:/job/7", "memory/job/memory.limit_in_bytes")],
)
def test_the_memory_limit_of_either_kind_of_control_group_is_read(line, file, tmp_path):
    for path, text in {
        "proc/self/cgroup": f"1:cpu:/\n{line}",
        f"sys/fs/cgroup/{file}": "99",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text + "\n")
    assert job_limits(tmp_path) == [99]
