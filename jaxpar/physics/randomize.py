"""What domain randomisation varies: its settings, and rules such as `mass[trunk] += -1..3`."""

import copy
import fnmatch
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS

from jaxpar.core.errors import JaxparError, unknown
from jaxpar.core.settings import setting

Randomizer: TypeAlias = Callable[[mujoco.MjModel, np.random.Generator], None]
"""It edits a copy of the model in place."""

# What a rule's pattern is matched against.
OWNERS = {
    **dict.fromkeys(["mass", "com"], "body"),
    **dict.fromkeys(["armature", "damping", "frictionloss", "stiffness"], "joint"),
    "friction": "geom",
    "gain": "actuator",
}
_RULE = re.compile(r"\s*(\w+)\s*(?:\[(.+)\])?\s*([*+]?=)\s*(.+?)(?:\.\.(.+))?")
_LINEAR_GAINS = [int(mujoco.mjtGain.mjGAIN_FIXED), int(mujoco.mjtGain.mjGAIN_AFFINE)]


@dataclass(frozen=True)
class Rule:
    text: str
    quantity: str
    patterns: tuple[str, ...]
    operator: str
    low: float
    high: float

    @classmethod
    def parse(cls, text: str) -> "Rule":
        try:
            quantity, names, operator, low, high = _RULE.fullmatch(text).groups()  # type: ignore[union-attr]
            ends = float(low), float(high or low)
        except (AttributeError, ValueError):
            raise JaxparError(
                f"cannot read the rule {text!r}. Write it as 'mass[trunk] += -1..3' or "
                "'armature *= 0.9..1.2': a quantity, any names, one of = += *=, and a range."
            ) from None
        if quantity not in OWNERS:
            raise unknown("quantity", quantity, OWNERS)
        patterns = tuple(name.strip() for name in names.split("|")) if names else ()
        rule = cls(text, quantity, patterns, operator, *ends)
        if not (all(map(math.isfinite, ends)) and ends[0] <= ends[1]):
            raise rule.error("its range must go from a low number to a high one")
        if quantity == "gain" and operator != "*=":
            raise rule.error("a gain can only be scaled, with *=")
        if operator == "*=" and ends[0] < 0:
            raise rule.error("a factor cannot be negative. For 10% either way, write 0.9..1.1")
        return rule

    def error(self, cause: str) -> JaxparError:
        return JaxparError(f"the rule {self.text!r}: {cause}")

    def selected(self, model: mujoco.MjModel) -> np.ndarray:
        """Which bodies, joints, geoms or actuators it changes."""
        owner = OWNERS[self.quantity]
        # MuJoCo compiles a plain free body, such as a cube, so that its centre cannot move.
        is_fixed = (model.body_simple > 0) & (self.quantity == "com") & (not self.patterns)
        is_free = model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)
        can_vary = {
            "body": (model.body_mass > 0) & ~is_fixed,
            "joint": ~is_free | (self.operator == "*="),
            "geom": np.ones(model.ngeom, bool),
            "actuator": np.isin(model.actuator_gaintype, _LINEAR_GAINS),
        }[owner]
        names = [getattr(model, owner)(n).name if ok else "" for n, ok in enumerate(can_vary)]
        matched = [fnmatch.filter(filter(None, names), pattern) for pattern in self.patterns]
        for pattern, found in zip(self.patterns, matched, strict=True):
            if not found:
                kind = "body with a mass" if owner == "body" else owner
                raise self.error(str(unknown(kind, pattern, filter(None, names))))
        return np.isin(names, np.concatenate(matched)) if matched else can_vary

    def check_bites(self, model: mujoco.MjModel, chosen: np.ndarray) -> None:
        """A rule that changes nothing would pass for robustness."""
        doubled = copy.copy(model)
        replace(self, low=2, high=2).apply(doubled, chosen, np.random.default_rng(0))
        fields = (name for name in MODEL_FIELDS if self.quantity in name and "." not in name)
        same = all(np.array_equal(getattr(model, x), getattr(doubled, x)) for x in fields)
        if same and self.operator == "*=" and self.quantity != "com":
            raise self.error("the model has only zeros there. Give values, with = or +=")

    def apply(self, model: mujoco.MjModel, chosen: np.ndarray, random: np.random.Generator) -> None:
        def changed(values: np.ndarray, where: np.ndarray, drawn: np.ndarray) -> np.ndarray:
            new = {"=": drawn, "+=": values + drawn, "*=": values * drawn}[self.operator]
            return np.where(where, new, values)

        def draw(*shape: int) -> np.ndarray:
            return random.uniform(self.low, self.high, shape)

        match self.quantity:
            case "mass":
                mass = changed(model.body_mass, chosen, draw(model.nbody))
                if (mass[chosen] <= 0).any():
                    raise self.error("it leaves a body with no mass")
                model.body_inertia[chosen] *= (mass[chosen] / model.body_mass[chosen])[:, None]
                model.body_mass = mass
            case "com":
                model.body_ipos = changed(model.body_ipos, chosen[:, None], draw(model.nbody, 3))
            case "friction":
                # A contact takes the larger friction of its geoms: separate draws would raise it.
                drawn, paired = draw(1), chosen[model.pair_geom1] | chosen[model.pair_geom2]
                model.geom_friction[:, 0] = changed(model.geom_friction[:, 0], chosen, drawn)
                sliding = model.pair_friction[:, :2]
                sliding[...] = changed(sliding, paired[:, None], drawn)
            case "gain":
                # A servo's bias is scaled with its gain, so that it aims at the same position.
                gain = draw(chosen.sum(), 1)
                model.actuator_gainprm[chosen, :3] *= gain
                model.actuator_biasprm[chosen, :3] *= gain
            case "stiffness":
                model.jnt_stiffness = changed(model.jnt_stiffness, chosen, draw(model.njnt))
            case name:
                values, joints = getattr(model, f"dof_{name}"), model.dof_jntid
                values[...] = changed(values, chosen[joints], draw(model.njnt)[joints])


def _spread(what: str) -> Any:
    return setting(0.0, f"{what} varies by up to this share", at_least=0, below=1)


@dataclass(frozen=True, kw_only=True)
class Randomize:
    mass: float = _spread("each body's mass and inertia")
    friction: float = _spread("the sliding friction of all contacts")
    damping: float = _spread("each joint's damping")
    gain: float = _spread("each actuator's strength")
    rules: tuple[str, ...] = setting((), "by name, such as 'mass[trunk] += -1..3'; repeat for more")
    own: bool = setting(True, "apply the task's own randomiser, if it has one")
    variants: int = setting(256, "models that resets draw from", at_least=2, at_most=4096)

    def __post_init__(self) -> None:
        self.all_rules()

    def __bool__(self) -> bool:
        return bool(self.all_rules())

    def all_rules(self) -> list[Rule]:
        """The shares, and then the `rules`."""
        shares = {name: getattr(self, name) for name in ("mass", "friction", "damping", "gain")}
        # Those of 0 draw too, so that turning one on leaves the others' values as they were.
        spreads = [Rule(f"randomize.{k}", k, (), "*=", 1 - x, 1 + x) for k, x in shares.items()]
        return spreads * any(shares.values()) + list(map(Rule.parse, self.rules))
