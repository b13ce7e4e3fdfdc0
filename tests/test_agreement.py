"""A model steps on MJX as it does in C MuJoCo, or is refused by name."""

import re

import hypothesis
import jax
import mujoco
import numpy as np
import pytest
from hypothesis import strategies as st

from jaxpar import Backend
from jaxpar.physics.base import UnsupportedModelError
from jaxpar.physics.mjx import coverage, known, rays, solver
from jaxpar.physics.mjx.library import mjx
from jaxpar.physics.mjx.naming import word
from tests.features import AGREEING, INTEGRATORS, REFUSED, SETTINGS
from tests.helpers import slow
from tests.random_models import build, fields_for, gaps

EVERY_FEATURE = INTEGRATORS | AGREEING | SETTINGS | REFUSED
WITH_SPATIAL_TENDONS = ["cable", "tendon limit", "wrapping", "muscle"]
SENSING = [name for name, xml in AGREEING.items() if "<sensor>" in xml]
CONSTRAINING = ["connect", "connect sites", "weld sites", "idle weld", "joint equality", "limits"]
DRIVING = [name for name, xml in AGREEING.items() if "<actuator>" in xml and name != "muscle"]
PASSIVE = ["joint damping", "free damping", "springs", "gravcomp", "mocap child", "forked damper"]


def assert_agrees(names, backend="mjx", platform="cpu"):
    model = build([EVERY_FEATURE[name] for name in names])
    physics = Backend(backend, platform=platform).load(model, 2, fields_for(model))
    tolerance = 2e-3 if solver.suits(model) else 2e-2  # MJX's own solver stops sooner.
    assert {name: gap for name, gap in gaps(physics).items() if not gap < tolerance} == {}


@pytest.mark.parametrize(
    ("names", "platform"),
    [
        (["implicitfast", "delay", *DRIVING, *PASSIVE, *WITH_SPATIAL_TENDONS], "cpu"),
        (["euler", *SENSING, *CONSTRAINING, "actuator damping", "contact limit"], "gpu"),
        slow(["rk4", *CONSTRAINING, "filters", "touch", "site sensors"], "tpu"),
    ],
    ids=["drives", "sensors and constraints", "rk4"],
)
def test_many_features_together_agree(names, platform):
    assert_agrees(names, platform=platform)


@pytest.mark.slow
@pytest.mark.parametrize("name", AGREEING)
def test_each_feature_agrees(name):
    assert_agrees(["implicitfast", name])


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_each_setting_agrees(name):
    usual = ["joint damping", "springs", "gravcomp", "servo", "limits", "dry friction", "connect"]
    assert_agrees([name, *usual, "contact", "delayed sensors"])


@pytest.mark.slow
def test_an_elliptic_cone_with_no_contacts_agrees():
    assert_agrees(["elliptic", "limits"])


def test_native_gives_every_field_as_c_mujoco_does():
    assert_agrees(["delay", "connect", "contact", "filters", "sleep"], "native")
    assert_agrees(SENSING, "native")


@pytest.mark.parametrize("examples", [2, slow(40)])
def test_a_drawn_model_agrees_or_is_refused(examples):
    @hypothesis.settings(max_examples=examples, phases=["generate"])
    @hypothesis.given(st.integers(0, 2**32))
    def check(seed):
        random = np.random.default_rng(seed)
        names = [random.choice(list(INTEGRATORS)), *random.choice(list(AGREEING), 8, False)]
        for table, chance in ((SETTINGS, 0.6), (REFUSED, 0.2)):
            names += [random.choice(list(table))] * (random.random() < chance)
        hypothesis.note(f"features: {names}")
        try:
            assert_agrees(names)
        except UnsupportedModelError as refusal:
            assert not any("fault is in MJX" in reason for reason in refusal.reasons)
            agreed.append(False)
        else:
            assert not REFUSED.keys() & set(names)
            agreed.append(True)

    agreed = []
    check()
    assert np.mean(agreed) >= 0.5


@pytest.mark.parametrize("words", REFUSED)
def test_what_would_differ_is_refused_by_name(words):
    with pytest.raises(UnsupportedModelError, match=re.escape(words)):
        Backend("mjx").load(build([REFUSED[words]]), 1, ["sensordata"])


def test_a_sensor_that_the_task_does_not_read_is_no_obstacle():
    assert Backend("mjx").load(build([REFUSED["sensor type geomdist"]]), 1).name == "mjx"


def test_a_field_of_a_later_mujoco_is_refused(monkeypatch):
    monkeypatch.setitem(known.FIELDS, "geom_", known.FIELDS["geom_"].replace("solimp", ""))
    (reason,) = coverage.refusals(build([]), [])
    assert "has not tested this MuJoCo's geom_solimp" in reason


def test_each_listed_kind_of_actuator_sensor_and_constraint_is_among_the_features():
    models = [build([xml]) for xml in AGREEING.values()]
    for field, (enum, words) in known.KINDS.items():
        if not field.startswith(("opt.", "geom_")):
            used = {word(enum, value) for model in models for value in getattr(model, field)}
            assert used == set(words.split()), field


def test_rays_meet_cylinders_and_height_fields_as_in_c_mujoco():
    random, count = np.random.default_rng(0), 400
    aims = [*np.eye(3), *-np.eye(3), *random.normal(size=(count - 6, 3))]
    sites = "".join(
        f'<site pos="{" ".join(map(str, place))}" zaxis="{" ".join(map(str, aim))}"/>'
        for place, aim in zip(
            random.uniform(-1.3, 1.3, (count, 3)) * (1, 1, 0.5), aims, strict=True
        )
    )
    model = mujoco.MjModel.from_xml_string(f"""
      <mujoco><default><geom contype="0" conaffinity="0"/></default>
        <asset><hfield name="h" nrow="6" ncol="9" size="1 0.8 0.4 0.2"
          elevation="{" ".join(map(str, random.uniform(size=54)))}"/></asset>
        <worldbody>
          <geom type="hfield" hfield="h" euler="5 0 20"/>
          <geom type="cylinder" size="0.3 0.2" pos="1 1 0.3" euler="30 0 0"/>
          <geom type="cylinder" size="2 2" rgba="1 1 1 0"/>
          <body>{sites}</body>
        </worldbody></mujoco>""")
    data, placed = mujoco.MjData(model), mjx.put_model(model, impl="jax")
    mujoco.mj_forward(model, data)
    expected = [
        mujoco.mj_ray(model, data, place, turn[2::3].copy(), None, True, 1, np.zeros(1, np.int32))
        for place, turn in zip(data.site_xpos, data.site_xmat, strict=True)
    ]
    found = jax.jit(lambda d: rays.ranges(model, placed, d, np.arange(count)))
    assert np.mean(np.array(expected) > 0) > 0.3
    np.testing.assert_allclose(found(mjx.put_data(model, data, impl="jax")), expected, atol=1e-4)
