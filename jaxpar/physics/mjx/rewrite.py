"""Changing the operations that MJX has traced. Its modules, and JAX's, stay as they are."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

from jaxpar.physics.mjx import linear

Function: TypeAlias = Callable[..., Any]
Rule: TypeAlias = Callable[[JaxprEqn], Function | None]
"""From an equation to the function of its operands that takes its place, if any does."""


def for_platform(stage: Function, platform: str) -> Function:
    rules = {"gpu": _fusable, "tpu": _full_precision}
    return rewritten(stage, rules[platform]) if platform in rules else stage


def with_unfused_quaternions(stage: Function) -> Function:
    """Fused along an arm, their products take time exponential in its length on JAX 0.10's CPU."""

    def rule(equation: JaxprEqn) -> Function | None:
        if equation.primitive.name in ("concatenate", "stack") and len(equation.invars) == 4:
            return lambda *parts: jax.lax.optimization_barrier(_apply(equation, *parts))
        return None

    return rewritten(stage, rule)


def rewritten(stage: Function, rule: Rule) -> Function:
    """`stage(model, data)`, with `rule` applied to all that it traces."""

    def run(model: Any, data: Any) -> Any:
        traced, shapes = jax.make_jaxpr(functools.partial(stage, model), return_shape=True)(data)
        results = jaxpr_as_fun(_rewrite(traced, rule))(*jax.tree.leaves(data))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return run


def _rewrite(value: Any, rule: Rule) -> Any:
    """A jaxpr, or any other parameter of an equation. If no rule applies, the same object."""
    if isinstance(value, Jaxpr):
        equations = [_rewrite_equation(equation, rule) for equation in value.eqns]
        return value if _same(equations, value.eqns) else value.replace(eqns=equations)
    if isinstance(value, ClosedJaxpr):
        jaxpr = _rewrite(value.jaxpr, rule)
        return value if jaxpr is value.jaxpr else value.replace(jaxpr=jaxpr)
    if type(value) is tuple:
        parts = tuple(_rewrite(part, rule) for part in value)
        return value if _same(parts, value) else parts
    return value


def _rewrite_equation(equation: JaxprEqn, rule: Rule) -> JaxprEqn:
    if function := rule(equation):
        (call,) = jax.make_jaxpr(jax.jit(function))(*(x.aval for x in equation.invars)).eqns
        return call.replace(invars=equation.invars, outvars=equation.outvars)
    params = {name: _rewrite(value, rule) for name, value in equation.params.items()}
    unchanged = _same(params.values(), equation.params.values())
    return equation if unchanged else equation.replace(params=params)


def _same(ours: Any, theirs: Any) -> bool:
    return all(one is other for one, other in zip(ours, theirs, strict=True))


def _apply(equation: JaxprEqn, *operands: jax.Array) -> Any:
    return equation.primitive.bind(*operands, **equation.params)


def _full_precision(equation: JaxprEqn) -> Function | None:
    """Box collisions ask for less by name."""
    highest = (jax.lax.Precision.HIGHEST,) * 2
    if equation.primitive.name != "dot_general" or equation.params["precision"] == highest:
        return None
    exact = equation.replace(params=equation.params | {"precision": highest})
    return functools.partial(_apply, exact)


def _fusable(equation: JaxprEqn) -> Function | None:
    if equation.primitive.name == "dot_general":
        numbers = equation.params["dimension_numbers"]
        if linear.is_short(cast(Any, equation.invars[0].aval).shape, numbers):
            return functools.partial(linear.short_product, numbers)
    if equation.params.get("name") == "cross" and _along_last_axis(equation.params["jaxpr"]):
        return functools.partial(linear.unstacked_cross, lambda a, b: _apply(equation, a, b)[0])
    return _full_precision(equation)


def _along_last_axis(cross: Any) -> bool:
    """Whether a traced `jnp.cross` has its vectors there, since `vmap` may have moved them."""

    def is_last(equation: Any) -> bool:
        before, after = equation.invars[0].aval, equation.outvars[0].aval
        match equation.primitive.name:
            case "slice":
                return after.shape == (*before.shape[:-1], 1)
            case "unstack":
                return equation.params["axis"] == before.ndim - 1
            case "concatenate":
                return equation.params["dimension"] == after.ndim - 1
            case "stack":
                return equation.params["axis"] == after.ndim - 1
        return False

    ends = [*cross.jaxpr.invars, *cross.jaxpr.outvars]
    outer = (e for e in cross.eqns if any(x is y for x in (*e.invars, *e.outvars) for y in ends))
    return all(map(is_last, outer))
