"""Why the MJX step must refuse a model. Each reason names the feature, and ends with a remedy."""

import operator
from collections import defaultdict
from collections.abc import Collection, Iterator

import mujoco
import numpy as np

from jaxpar.physics.fields import EVERYWHERE
from jaxpar.physics.mjx import known
from jaxpar.physics.mjx.library import collision_driver
from jaxpar.physics.mjx.naming import name_of, shape_of, some, word

_TAKE_OUT = "Take it out of the model."


def refusals(model: mujoco.MjModel, fields: Collection[str]) -> Iterator[str]:
    """Sensors count only if the task reads them."""
    senses = "sensordata" in fields
    yield from missing_fields(fields)
    yield from _unlisted(model, senses)
    yield from _contacts(model)
    yield from _combinations(model)
    if senses:
        yield from _sensors(model)
    yield from _tendon_forces(model, fields)


def missing_fields(fields: Collection[str]) -> Iterator[str]:
    for name in sorted(set(fields) - EVERYWHERE):
        yield f"MJX does not compute {name}. Take it out of `fields`."


def _unlisted(model: mujoco.MjModel, senses: bool) -> Iterator[str]:
    for kind, count in {"flex": model.nflex, "plugin": model.nplugin}.items():
        if count:
            yield f"MJX has no {kind}. {_TAKE_OUT}"
    listed = {prefix + name for prefix, names in known.FIELDS.items() for name in names.split()}
    for field in _fields_of(model):
        values = np.atleast_1d(operator.attrgetter(field)(model))
        if not values.size or (field.startswith("sensor_") and not senses):
            continue
        if field in known.WHEN_ZERO:
            if values.any():
                users = _users(model, field, values)
                yield f"MJX ignores {known.WHEN_ZERO[field]}{users}. {_TAKE_OUT}"
        elif field in known.KINDS:
            yield from _unlisted_kinds(model, field, values)
        elif field in known.FLAGS:
            enum, words = known.FLAGS[field]
            flags = (word(enum, 1 << bit) for bit in range(31) if values[0] >> bit & 1)
            for flag in (flag for flag in flags if flag not in words.split()):
                yield f"MJX differs under the flag {flag}. Leave it at its default."
        elif field not in listed and not field.startswith(known.INERT_PREFIXES):
            yield f"jaxpar has not tested this MuJoCo's {field} on MJX. Upgrade jaxpar."


def _unlisted_kinds(model: mujoco.MjModel, field: str, values: np.ndarray) -> Iterator[str]:
    (enum, words), feature = known.KINDS[field], field.removeprefix("opt.").replace("_", " ")
    remedy = _TAKE_OUT if field == "sensor_type" else f"Use {' or '.join(words.split())}."
    for value in np.unique(values):
        if (kind := word(enum, value)) not in words.split():
            yield f"MJX has no {feature} {kind}{_users(model, field, values == value)}. {remedy}"


def _fields_of(model: mujoco.MjModel) -> list[str]:
    """Its options and arrays. Its sizes follow from those."""
    own, options = ([name for name in dir(x) if name[0] != "_"] for x in (model, model.opt))
    arrays = [name for name in own if isinstance(getattr(model, name), np.ndarray)]
    return [*(f"opt.{name}" for name in options), *arrays]


def _users(model: mujoco.MjModel, field: str, used: np.ndarray) -> str:
    if field.startswith("opt."):
        return ""
    kind = field.partition("_")[0]
    return ", as in " + some(name_of(model, kind, index) for index in used.nonzero()[0].tolist())


def _contacts(model: mujoco.MjModel) -> Iterator[str]:
    no_contact, no_margin, frictionless, slippery = defaultdict(list), [], [], []
    for *geoms, pair in collision_driver.geom_pairs(model):
        shapes = [shape_of(model, geom) for geom in geoms]
        both = " with ".join(name_of(model, "geom", geom) for geom in geoms)
        if "-".join(shapes) not in known.CONTACTS.split():
            no_contact["-".join(shapes)].append(both)
        elif known.WITHOUT_MARGIN.intersection(shapes):
            if pair < 0:
                no_margin += [name_of(model, "geom", g) for g in geoms if model.geom_margin[g]]
            elif model.pair_margin[pair]:
                no_margin.append(f"the pair of {both}")
        condim, friction = _friction(model, np.array(geoms), pair)
        if condim == 1:
            frictionless.append(both)
        elif friction < known.LEAST_FRICTION:
            slippery.append(both)
    for shapes_met, pairs in no_contact.items():
        yield (
            f"MJX has no exact {shapes_met} contact, which is needed for {some(pairs)}. Use a "
            "capsule, sphere or box, or keep them apart with contype and conaffinity."
        )
    if no_margin:
        yield (
            "MJX has no margin against a box, mesh or height field. "
            f'Set margin="0" on {some(no_margin)}.'
        )
    if frictionless and word("mjtCone", model.opt.cone) == "elliptic":
        yield (
            f'MJX has no condim="1" with elliptic cones, as for {some(frictionless)}. '
            'Set cone="pyramidal".'
        )
    if slippery:
        yield (
            f"MJX has no friction below {known.LEAST_FRICTION}, as for {some(slippery)}. "
            'Set condim="1".'
        )


def _friction(model: mujoco.MjModel, geoms: np.ndarray, pair: int) -> tuple[int, float]:
    """A contact's `condim` and sliding friction."""
    if pair >= 0:
        return model.pair_dim[pair], model.pair_friction[pair, 0]
    geoms = geoms[model.geom_priority[geoms] == model.geom_priority[geoms].max()]
    frictions = model.geom_friction[geoms, 0]
    geometric = frictions.prod() ** (1 / len(geoms))
    mixes = {"max": frictions.max(), "min": frictions.min()}
    return model.geom_condim[geoms].max(), mixes.get(
        word("mjtFricMix", model.opt.fricmix), geometric
    )


def _combinations(model: mujoco.MjModel) -> Iterator[str]:
    options, integrator = model.opt, word("mjtIntegrator", model.opt.integrator)
    if integrator == "implicitfast" and (
        options.density or options.viscosity or options.wind.any()
    ):
        yield 'MJX has no fluid under implicitfast. Set integrator="Euler".'
    if integrator == "rk4" and (model.actuator_delay.any() or model.sensor_delay.any()):
        yield 'MJX has no delay under RK4. Set integrator="implicitfast".'
    if not model.nu and (held := model.jnt_actgravcomp).any():
        users = _users(model, "jnt_actgravcomp", held)
        yield f"MJX has no actuatorgravcomp without actuators{users}. {_TAKE_OUT}"


def _tendon_forces(model: mujoco.MjModel, fields: Collection[str]) -> Iterator[str]:
    readers = sorted({"cfrc_ext", "cfrc_int"}.intersection(fields))
    for sensor in range(model.nsensor) if "sensordata" in fields else ():
        if word("mjtSensor", model.sensor_type[sensor]) in ("force", "torque"):
            readers.append(name_of(model, "sensor", sensor))
    if readers and int(mujoco.mjtTendon.mjTENDON_SPATIAL) in model.tendon_type:
        yield f"MJX leaves the pull of spatial tendons out of {some(readers)}. Read something else."


def _sensors(model: mujoco.MjModel) -> Iterator[str]:
    for sensor in range(model.nsensor):
        kind, name = word("mjtSensor", model.sensor_type[sensor]), name_of(model, "sensor", sensor)
        on_site = word("mjtObj", model.sensor_objtype[sensor]) == "site"
        if kind == "rangefinder" and not (on_site and model.sensor_intprm[sensor, 0] == 1):
            yield f'MJX\'s rangefinders need a site and data="dist". Change {name}.'
        if kind == "contact" and on_site:
            yield f"MJX's contact sensors match no site. Give {name} a geom, body or subtree."
        if kind == "contact" and (model.geom_gap.any() or model.pair_gap.any()):
            yield f'MJX reports no contact within a gap, as {name} would. Set gap="0".'
        if kind == "touch":
            shape = word("mjtGeom", model.site_type[model.sensor_objid[sensor]])
            if shape not in known.TOUCH_SITES:
                yield f"MJX has no touch sensor on a {shape}. Give {name} a box or a capsule."
