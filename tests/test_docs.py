"""The docs' examples, run as they are written but for a few steps only."""

import re
import shlex
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jaxpar
from jaxpar.cli.main import main
from jaxpar.config.loading import load_parts
from jaxpar.training import runs
from scripts.demonstrate import demonstrate
from tests.helpers import slow

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
NEED_PEERS = ("interop", "results")
# Other tests cover these: they install, measure, or wait for other processes.
NOT_RUN = re.compile(r"^python|--coordinator|^jaxpar play")


def blocks(page):
    return re.findall(r"^```(python|sh|toml)\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def marked(page):
    if page in NEED_PEERS:
        return pytest.param(page, marks=pytest.mark.peers)
    return page if page == "deployment" else slow(page)


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """The folder and the names of someone who has read the other pages."""

    def briefly(source, sizes, overrides):
        return load_parts(source, sizes, overrides | {"total_steps": 1, "eval_episodes": 2})

    monkeypatch.setattr(runs, "load_parts", briefly)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.chdir(tmp_path)
    Path("controller.py").write_text("def act(obs):\n    return [0.0, 0.0, 0.0, 0.0]\n")
    obs = jaxpar.make("fetch-push").observation_space.sample()
    return {"jaxpar": jaxpar, "jax": jax, "jnp": jnp, "obs": obs, "__name__": "__main__"}


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if blocks(page)])
def test_the_examples_of_a_page_run(page, reader):
    run = ROOT / "tests/stored/format-1/alone"
    if page == "runs":  # It needs one with a preset's sizes.
        run = jaxpar.train("fetch-pick-and-place", "RUN").path
    for name in ("runs/pick", *["runs/push"] * (page != "README")):
        shutil.copytree(run, name)
    for language, text in blocks(page):
        if language == "toml":
            Path("push.toml").write_text(text)
        elif language == "python":
            exec(text, reader)
        for line in text.splitlines() if language == "sh" else ():
            words = shlex.split(line, comments=True)
            if "scripts.demonstrate" in words:
                demonstrate(Path(words[-1]))
            elif words and not NOT_RUN.search(line):
                assert words[0] == "jaxpar"
                assert main(words[1:]) == 0, line


def test_the_reference_has_every_public_name_and_hook():
    text = PAGES["api"].read_text()
    classes = (jaxpar.GoalEnv, jaxpar.Agent, jaxpar.Watcher, jaxpar.Learner, jaxpar.Trainer)
    members = {name for kind in classes for name in dir(kind) if not name.startswith("_")}
    members -= {*vars(jaxpar.agents.ARS()), "make_batch", "policy_sees", "judges_termination"}
    names = {*jaxpar.__all__, *members} - {"replay"}
    assert [name for name in sorted(names) if not re.search(rf"[`.]{name}\b", text)] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
