"""MuJoCo's constraint problem with pyramidal cones, solved with few passes over its Jacobian.

The acceleration minimises a convex cost made of quadratic pieces (Todorov, "Convex and
analytically-invertible dynamics with contacts and constraints", 2014). A Newton step that stays
on its piece has therefore landed on the minimum, and no further iteration has to confirm it.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxpar.core.precision import with_exact_products
from jaxpar.physics.mjx.compaction import compacted_while_loop
from jaxpar.physics.mjx.linear import solve_definite


@struct.dataclass
class Problem:
    """Its rows are equalities, then dry friction, then limits and contacts, which only push."""

    mass: jax.Array
    smooth_force: jax.Array
    jacobian: jax.Array
    target: jax.Array
    """The acceleration that each row asks for."""
    stiffness: jax.Array
    friction: jax.Array
    """The most force of each row of dry friction."""
    tolerance: jax.Array
    """A step from where the cost's gradient is shorter is the last."""
    equalities: int = struct.field(pytree_node=False)
    platform: str = struct.field(pytree_node=False, default="cpu")

    @property
    def bounds(self) -> tuple[jax.Array, jax.Array]:
        """The least and the most force of each row."""
        before_and_after = self.equalities, len(self.target) - self.equalities - len(self.friction)
        return (
            jnp.pad(-self.friction, before_and_after, constant_values=(-jnp.inf, 0)),
            jnp.pad(self.friction, before_and_after, constant_values=jnp.inf),
        )

    def unclamped_force(self, acceleration: jax.Array) -> jax.Array:
        """Each row's force, were it not bounded."""
        return self.stiffness * (self.target - self.jacobian @ acceleration)

    def force(self, unclamped_force: jax.Array) -> jax.Array:
        return jnp.clip(unclamped_force, *self.bounds)

    def piece(self, unclamped_force: jax.Array) -> jax.Array:
        """For each row, -1 or 1 at a bound of its force and 0 between them."""
        least, most = self.bounds
        return jnp.int8(unclamped_force >= most) - jnp.int8(unclamped_force <= least)

    def kinks(self, unclamped_force: jax.Array, slackening: jax.Array) -> jax.Array:
        """The lengths of a step at which some row meets a bound."""
        least, most = ((unclamped_force - bound) / slackening for bound in self.bounds)
        return jnp.append(least[self.equalities :], most[self.equalities :][: len(self.friction)])

    def neg_gradient(self, acceleration: jax.Array, unclamped_force: jax.Array) -> jax.Array:
        """The force that is out of balance: minus the cost's gradient."""
        return (
            self.force(unclamped_force) @ self.jacobian
            + self.smooth_force
            - self.mass @ acceleration
        )

    def hessian(self, unclamped_force: jax.Array) -> jax.Array:
        weights = jnp.where(self.piece(unclamped_force) == 0, self.stiffness, 0.0)
        return self.mass + (self.jacobian.T * weights) @ self.jacobian

    def forces_at_minimum(self, acceleration: jax.Array) -> jax.Array:
        """A stiff row magnifies the acceleration's rounding, which one more step takes out."""
        unclamped_force = self.unclamped_force(acceleration)
        step = solve_definite(
            self.hessian(unclamped_force),
            self.neg_gradient(acceleration, unclamped_force),
            self.platform,
        )
        return self.force(unclamped_force - self.stiffness * (self.jacobian @ step))


class Guess(NamedTuple):
    acceleration: jax.Array
    unclamped_force: jax.Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def minimise(iterations: int, problem: Problem, start: jax.Array) -> jax.Array:
    first = Guess(start, problem.unclamped_force(start))
    return compacted_while_loop(_improve, problem, first, iterations, problem.platform).acceleration


@minimise.defjvp
def _keep_in_balance(
    iterations: int, primals: tuple, tangents: tuple
) -> tuple[jax.Array, jax.Array]:
    """The minimum's derivative, by the implicit function theorem."""
    problem, found = primals[0], minimise(iterations, *primals)
    _, unbalanced = jax.jvp(
        lambda p: p.neg_gradient(found, p.unclamped_force(found)), primals[:1], tangents[:1]
    )
    return found, solve_definite(
        problem.hessian(problem.unclamped_force(found)), unbalanced, problem.platform
    )


@jax.jit
@with_exact_products  # `vmap` traces it again, outside the step's own setting.
def _improve(problem: Problem, guess: Guess) -> tuple[Guess, jax.Array]:
    """One Newton step of the best length, and whether another is needed."""
    acceleration, unclamped_force = guess
    neg_gradient = problem.neg_gradient(acceleration, unclamped_force)
    step = solve_definite(problem.hessian(unclamped_force), neg_gradient, problem.platform)
    along = problem.jacobian @ step
    slackening = problem.stiffness * along
    inertia = step @ problem.mass @ step
    smooth_slope = step @ (problem.mass @ acceleration - problem.smooth_force)

    def slope(length: jax.Array) -> jax.Array:
        force = problem.force(unclamped_force - length * slackening)
        return smooth_slope + length * inertia - force @ along

    # The cost's slope along the step rises, and is straight between two kinks.
    kinks = problem.kinks(unclamped_force, slackening)
    ahead, falling = (kinks > 0) & (kinks < jnp.inf), jax.vmap(slope)(kinks) < 0
    short = kinks.max(where=ahead & falling, initial=0)
    long = kinks.min(where=(kinks > short) & ~falling, initial=jnp.inf)
    between = jnp.minimum((short + long) / 2, short + 1)
    between_bounds = problem.piece(unclamped_force - between * slackening) == 0
    curvature = inertia + jnp.sum(along * slackening, where=between_bounds)
    best = jnp.clip(between - slope(between) / curvature, short, long)

    leaves_piece = (
        problem.piece(unclamped_force - slackening) != problem.piece(unclamped_force)
    ).any()
    # The curvature underflows when a joint has all but come to rest on its limit.
    length = jnp.where(leaves_piece & (curvature > 0), best, 1.0)
    improved = Guess(acceleration + length * step, unclamped_force - length * slackening)
    return improved, leaves_piece & (jnp.linalg.norm(neg_gradient) > problem.tolerance)
