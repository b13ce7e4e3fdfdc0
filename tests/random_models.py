"""Small robots that use features of MuJoCo, and their steps in C MuJoCo and in a back end."""

import xml.etree.ElementTree as ET

import jax
import mujoco
import numpy as np

from jaxpar.physics import PhysicsState
from jaxpar.physics.fields import EVERYWHERE
from jaxpar.physics.state import OPTIONAL

# A forked arm with each kind of joint, a free body, and a mocap body. Nothing collides until a
# feature says so.
ROBOT = """
<mujoco>
  <option timestep="0.004"><flag/></option>
  <default><geom size="0.06" contype="0" conaffinity="0"/><site size="0.02"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="3 3 1"/>
    <site name="hook" pos="0.1 0.1 1.1"/>
    <body name="handle" mocap="true" pos="0.5 0 0.9"><site name="grip" euler="10 20 0"/></body>
    <body name="trunk" pos="0 0 0.7">
      <joint name="hinge" axis="0 1 0.2" pos="0 0 0.05"/>
      <geom name="trunk" type="capsule" fromto="0 0 0 0.3 0 0"/>
      <site name="base" pos="0.1 0.05 0.1"/>
      <body name="left" pos="0.3 0.1 0">
        <joint name="slide" type="slide" axis="1 0.3 0"/>
        <geom name="left" pos="0.1 0 0"/>
        <site name="left" pos="0.2 0 0.03" euler="0 40 10"/>
        <body name="hand" pos="0.25 0 0">
          <joint name="ball" type="ball"/>
          <geom name="hand" type="box" size="0.08 0.04 0.03" pos="0.05 0 0"/>
          <site name="hand" pos="0.1 0.02 0" euler="30 0 50"/>
        </body>
      </body>
      <body name="right" pos="0.3 -0.2 0">
        <joint name="elbow" axis="0 0.2 1"/>
        <geom name="right" type="capsule" fromto="0 0 0 0.2 0 0.05"/>
        <site name="right" pos="0.2 0 0.1"/>
      </body>
    </body>
    <body name="toy" pos="-0.5 0 0.095">
      <joint name="free" type="free"/>
      <geom name="toy" size="0.1"/>
      <geom type="box" size="0.05 0.02 0.01" pos="0.03 0.02 0.1"/>
      <site name="toy" size="0.12"/>
    </body>
  </worldbody>
  <tendon>
    <fixed name="chain"><joint joint="hinge" coef="0.5"/><joint joint="slide" coef="-1"/></fixed>
    <fixed name="fork"><joint joint="elbow" coef="0.3"/><joint joint="slide" coef="1"/></fixed>
  </tendon>
  <actuator><general name="motor" joint="hinge" gear="2"/></actuator>
  <sensor><jointpos joint="hinge"/></sensor>
</mujoco>
"""


def build(features):
    """Each feature is XML. An element with a known name, or with no name of its own, is edited."""
    root = ET.fromstring(ROBOT)
    elements = ET.fromstring(f"<mujoco>{''.join(features)}</mujoco>")
    for element in {ET.tostring(each).strip(): each for each in elements}.values():
        name = element.get("name")
        path = f".//{element.tag}" + f"[@name='{name}']" * bool(name)
        if (known := root.find(path)) is None:
            root.append(element)
        else:
            known.attrib |= element.attrib
            known.extend(element)
    return mujoco.MjModel.from_xml_string(ET.tostring(root, encoding="unicode"))


def fields_for(model):
    """All that can be compared."""
    pulled = int(mujoco.mjtTendon.mjTENDON_SPATIAL) in model.tendon_type
    return sorted(EVERYWHERE - {*OPTIONAL, *["cfrc_ext", "cfrc_int"] * pulled})


def gaps(physics, worlds=8, steps=4, seed=0):
    """For each field and sensor, its largest error over some steps, as a share of its size."""
    model, random = physics.model, np.random.default_rng(seed)
    datas = [_stirred(model, random) for _ in range(worlds)]
    blanks = physics.blank(physics.parts)
    step, found, expected = jax.jit(jax.vmap(physics.step)), [], []
    for _ in range(steps):
        for data in datas:
            data.ctrl = np.float32(random.normal(size=model.nu))
        parts = {k: np.array([getattr(d, k) for d in datas], x.dtype) for k, x in blanks.items()}
        after, fields, diverged = jax.device_get(step(PhysicsState(**parts)))
        assert not diverged.any()
        found.append(fields | {k: getattr(after, k) for k in physics.integrated})
        if model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_SENSOR):
            found[-1].pop("history", None)  # C MuJoCo records even what nobody can read.
        rows = [_stepped(model, data, physics.substeps, found[-1]) for data in datas]
        expected.append(jax.tree.map(lambda *x: np.stack(x), *rows))
    ours, theirs = (
        _by_sensor(model, jax.tree.map(lambda *x: np.concatenate(x), *side))
        for side in (found, expected)
    )
    return {
        name: np.abs(1.0 * ours[name] - value).max() / (np.abs(value).max() + 0.1)
        for name, value in theirs.items()
        if value.size
    }


def _stirred(model, random):
    data = mujoco.MjData(model)
    shift = random.normal(0, 0.1, model.nv)
    toy = model.joint("free").dofadr[0]
    shift[toy : toy + 3] *= 0.03  # so that it stays near the floor
    mujoco.mj_integratePos(model, data.qpos, shift, 1)
    data.qvel = random.normal(0, 2, model.nv)
    data.qvel[toy : toy + 3] *= 0.1
    data.qvel[toy + 3 : toy + 6] *= 3
    for name in ("act", "qfrc_applied", "xfrc_applied", "mocap_pos", "mocap_quat"):
        getattr(data, name)[...] += random.normal(0, 0.05, getattr(data, name).shape)
    return data


def _stepped(model, data, substeps, names):
    for _ in range(substeps - 1):
        mujoco.mj_step(model, data)
    mujoco.mj_forward(model, before := data.__copy__())
    mujoco.mj_rnePostConstraint(model, before)
    mujoco.mj_subtreeVel(model, before)
    mujoco.mj_step(model, data)
    on_demand = ("cacc", "cfrc_", "subtree_linvel", "subtree_angmom")
    return {
        k: np.array(getattr(before if k.startswith(on_demand) else data, k), float) for k in names
    }


def _by_sensor(model, arrays):
    if "sensordata" not in arrays:
        return arrays
    readings = np.split(arrays.pop("sensordata"), model.sensor_adr[1:], axis=1)
    kinds = (mujoco.mjtSensor(kind).name for kind in model.sensor_type)
    return arrays | {
        f"{kind} {n}": x for n, (kind, x) in enumerate(zip(kinds, readings, strict=True))
    }
