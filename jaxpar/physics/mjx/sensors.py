"""A model's `sensordata`: MJX's, with jaxpar's own contact sensors and rangefinders."""

import jax.numpy as jnp
import mujoco
import numpy as np

from jaxpar.physics.mjx import contact_sensors, rays
from jaxpar.physics.mjx.library import mjx

_CONTACT = int(mujoco.mjtSensor.mjSENS_CONTACT)
_RANGEFINDER = int(mujoco.mjtSensor.mjSENS_RANGEFINDER)


def hide_from_mjx(model: mujoco.MjModel, all_of_them: bool) -> None:
    """MJX accepts a clock, and passes over a sensor of no stage."""
    hidden = np.isin(model.sensor_type, (_CONTACT, _RANGEFINDER)) | all_of_them
    model.sensor_type[hidden] = int(mujoco.mjtSensor.mjSENS_CLOCK)
    model.sensor_needstage[hidden] = int(mujoco.mjtStage.mjSTAGE_NONE)


def sense(model: mujoco.MjModel, m: mjx.Model, d: mjx.Data) -> mjx.Data:
    for stage in (mjx.sensor_pos, mjx.sensor_vel, mjx.sensor_acc):
        d = stage(m, d)
    values = d.sensordata
    if d._impl.ncon and (own := np.flatnonzero(model.sensor_type == _CONTACT)).size:
        contacts = contact_sensors.all_contacts(m, d)
        for sensor in own.tolist():
            place = model.sensor_adr[sensor] + np.arange(model.sensor_dim[sensor])
            values = values.at[place].set(contact_sensors.read(model, sensor, d, contacts))
    finders = np.flatnonzero(model.sensor_type == _RANGEFINDER)
    bodies = model.site_bodyid[model.sensor_objid[finders]]
    for own in (finders[bodies == body] for body in np.unique(bodies)):
        cutoff = np.where(model.sensor_cutoff[own] > 0, model.sensor_cutoff[own], np.inf)
        found = rays.ranges(model, m, d, model.sensor_objid[own])
        values = values.at[model.sensor_adr[own]].set(jnp.clip(found, -cutoff, cutoff))
    return d.replace(sensordata=values)
