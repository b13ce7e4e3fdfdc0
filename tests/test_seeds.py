"""Several seeds and sweeps in one program."""

import json

import chex
import jax
import jax.extend.core
import numpy as np
import pytest

import jaxpar
from jaxpar import JaxparError
from jaxpar.cli.main import main
from jaxpar.cli.tables import seed_table
from jaxpar.engine.program import Program
from jaxpar.storage.checkpoints import Checkpoints
from jaxpar.training.plan import Plan
from tests.helpers import (
    config_file,
    contents,
    local_of,
    shared_of,
    small_config,
    started,
    without_times,
)


@pytest.mark.parametrize(
    ("physics", "devices"), [("mjx", 2), pytest.param("native", 1, marks=pytest.mark.slow)]
)
def test_each_seed_matches_its_run_alone(physics, devices):
    options = {"physics": physics, "devices": devices}
    together = started("slider", seed=4, seeds=2, **options)
    together.train(2)
    alone = started("slider", seed=5, **options)
    alone.train(2)
    for part in (shared_of, local_of):
        chex.assert_trees_all_close(part(together, 1), part(alone), rtol=1e-3, atol=1e-3)
    assert together.evaluate()[1] == pytest.approx(alone.evaluate()[0])


def test_branches_stay_branches_under_the_seed_axis():
    def branches(seeds):
        trainer = Plan(small_config("point", seeds=seeds)).runner
        jaxpr = jax.make_jaxpr(trainer.epoch)(*trainer.state_shapes, np.int32(1))
        return str(jaxpr).count(" cond["), list(loop_conditions(jaxpr.jaxpr))

    def loop_conditions(jaxpr):
        """One that differed by seed would be a vector, and every seed would wait for the others."""
        for equation in jaxpr.eqns:
            if equation.primitive.name == "while":
                yield equation.params["cond_jaxpr"].out_avals[0].shape
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from loop_conditions(inner)

    assert branches(2) == branches(1) == (2, [(), ()])


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    config = small_config(
        "point", devices=2, seeds=2, warmup_steps=160, sweep={"agent.lr": [1e-3, 1e-2]}
    )
    config = jaxpar.load_config(config, agent={"actor_every": 3})
    traces, epoch = [], Program.epoch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Program, "epoch", lambda *args: traces.append(1) or epoch(*args))
        return jaxpar.train(config, tmp_path_factory.mktemp("sweep")), traces


def test_a_sweep_compiles_once_and_writes_ordinary_runs(sweep, tmp_path):
    run, traces = sweep
    assert len(traces) == 1
    assert list(run.members) == [f"agent.lr={lr}/seed-{k}" for lr in (0.001, 0.01) for k in (0, 1)]
    member = run.members["agent.lr=0.01/seed-1"]
    assert (member.config.seed, member.config.agent.lr) == (1, 0.01)
    alone = jaxpar.train(member.path / "config.toml", tmp_path)
    params = [jaxpar.load_policy(each, "latest").params for each in (member, alone)]
    chex.assert_trees_all_close(*params, atol=1e-4)
    with pytest.raises(JaxparError, match=r"holds several runs. Name one, such as .*seed-0"):
        jaxpar.load_policy(run)


def test_a_member_that_blows_up_changes_nothing_for_the_others(sweep, tmp_path):
    with pytest.raises(JaxparError, match=r"agent.lr=1e\+30/seed-0: learning diverged"):
        jaxpar.train(sweep[0].config, tmp_path, sweep={"agent.lr": [1e-3, 1e30]})
    for name in ("agent.lr=0.001/seed-0", "agent.lr=0.001/seed-1"):
        beside_nans, clean = jaxpar.Run(tmp_path / name), sweep[0].members[name]
        assert without_times(beside_nans) == without_times(clean)
        params = [jaxpar.load_policy(each, "latest").params for each in (beside_nans, clean)]
        chex.assert_trees_all_equal(*params)
    failed = contents(tmp_path / "agent.lr=1e+30/seed-0/checkpoints")
    with pytest.raises(JaxparError, match=r"agent.lr=1e\+30/seed-0: learning diverged"):
        jaxpar.resume(tmp_path, total_steps=320)
    arrays = Checkpoints(beside_nans).open(320).arrays
    critic, actor = (arrays[f"learner/{net}/opt_state/0/count"] for net in ("critics", "actor"))
    assert (critic, actor) == (beside_nans.metrics[-1]["updates"], 30 // 3) == (30, 10)
    assert contents(tmp_path / "agent.lr=1e+30/seed-0/checkpoints") == failed


def test_quartiles_are_taken_over_the_seeds_of_each_setting():
    scores = {f"a/seed-{n}": {"return": x} for n, x in enumerate([5, 1, 2, 9, 3])} | {
        "b/seed-0": {"return": 7}
    }
    rows = seed_table(scores).splitlines()[1:]
    assert rows == ["a  return 3.00 [2.00, 5.00]", "b  return 7.00 [7.00, 7.00]"]


def test_the_command_line_reports_median_and_quartiles(tmp_path, capsys):
    config, out = config_file(tmp_path, small_config("point", devices=2)), str(tmp_path / "run")
    flags = ["--seeds", "2", "--sweep", "agent.lr=1e-3,1e-2", "--out", out]
    assert main(["train", config, *flags]) == 0
    folder, _, _, last_row = capsys.readouterr().out.splitlines()
    finals = [member.metrics[-1]["eval/return"] for member in jaxpar.Run.open(out).members.values()]
    low, median, high = np.percentile(finals[2:], [25, 50, 75])
    assert folder == out
    assert last_row.startswith("agent.lr=0.01 ")
    assert last_row.endswith(f"return {median:.2f} [{low:.2f}, {high:.2f}]")
    assert main(["eval", out, "--episodes", "4", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)) == 4
