"""MuJoCo's constraint problem with pyramidal cones, solved with few passes over its Jacobian.

The acceleration minimises a convex cost made of quadratic pieces (Todorov, "Convex and
analytically-invertible dynamics with contacts and constraints", 2014). A Newton step that stays
on its piece has therefore landed on the minimum, and no further iteration has to confirm it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxpar.physics.linear import solve_definite
from jaxpar.physics.stragglers import repeat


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
    """A step that lowers the cost by less is the last."""
    equalities: int = struct.field(pytree_node=False)

    @property
    def bounds(self) -> tuple[jax.Array, jax.Array]:
        """The least and the most force of each row."""
        before_and_after = self.equalities, len(self.target) - self.equalities - len(self.friction)
        return (
            jnp.pad(-self.friction, before_and_after, constant_values=(-jnp.inf, 0)),
            jnp.pad(self.friction, before_and_after, constant_values=jnp.inf),
        )

    def force(self, pull: jax.Array) -> jax.Array:
        return jnp.clip(pull, *self.bounds)

    def piece(self, pull: jax.Array) -> jax.Array:
        """For each row, -1 or 1 at a bound of its force and 0 between them."""
        least, most = self.bounds
        return jnp.int8(pull >= most) - jnp.int8(pull <= least)

    def kinks(self, pull: jax.Array, slackening: jax.Array) -> jax.Array:
        """The lengths of a step at which some row meets a bound."""
        least, most = ((pull - bound) / slackening for bound in self.bounds)
        return jnp.append(least[self.equalities :], most[self.equalities :][: len(self.friction)])


class Guess(NamedTuple):
    acceleration: jax.Array
    pull: jax.Array
    """Each row's force, were it not bounded."""


def minimise(problem: Problem, start: jax.Array, iterations: int) -> Guess:
    pull = problem.stiffness * (problem.target - problem.jacobian @ start)
    return repeat(_improve, problem, Guess(start, pull), iterations)


@jax.jit
def _improve(problem: Problem, guess: Guess) -> tuple[Guess, jax.Array]:
    """One Newton step of the best length, and whether another is needed."""
    (acceleration, pull), jacobian = guess, problem.jacobian
    piece = problem.piece(pull)
    excess = problem.mass @ acceleration - problem.smooth_force
    downhill = problem.force(pull) @ jacobian - excess
    weighted = jacobian.T * jnp.where(piece == 0, problem.stiffness, 0.0)
    step = solve_definite(problem.mass + _gram(weighted, jacobian), downhill)
    along = jacobian @ step
    slackening = problem.stiffness * along
    inertia, smooth_slope = step @ problem.mass @ step, step @ excess

    def slope(length: jax.Array) -> jax.Array:
        force = problem.force(pull - length * slackening)
        return smooth_slope + length * inertia - force @ along

    # The cost's slope along the step rises, and is straight between two kinks.
    kinks = problem.kinks(pull, slackening)
    ahead, falling = (kinks > 0) & (kinks < jnp.inf), jax.vmap(slope)(kinks) < 0
    short = kinks.max(where=ahead & falling, initial=0)
    long = kinks.min(where=(kinks > short) & ~falling, initial=jnp.inf)
    between = jnp.minimum((short + long) / 2, short + 1)
    between_bounds = problem.piece(pull - between * slackening) == 0
    curvature = inertia + jnp.sum(along * slackening, where=between_bounds)
    best = jnp.clip(between - slope(between) / curvature, short, long)

    leaves_piece = (problem.piece(pull - slackening) != piece).any()
    length = jnp.where(leaves_piece, best, 1.0)
    improved = Guess(acceleration + length * step, pull - length * slackening)
    return improved, leaves_piece & (step @ downhill / 2 > problem.tolerance)


_gram = jnp.matmul
