"""Between jaxpar's state and MJX's `Model` and `Data`, for both of MJX's implementations."""

import jax.numpy as jnp

from jaxpar.core.errors import JaxparError
from jaxpar.physics.base import DATA, Fields, Physics, PhysicsState
from jaxpar.physics.mjx_import import mjx


def variant_of(physics: Physics, model: mjx.Model, state: PhysicsState) -> mjx.Model:
    own = {
        name: jnp.float32(values)[state.variant].reshape(getattr(model, name).shape)
        for name, values in physics.variants.items()
        if name in vars(model)
    }
    return model.replace(**own)


def with_state(data: mjx.Data, state: PhysicsState) -> mjx.Data:
    return data.replace(**{name: getattr(state, name) for name in DATA})


def check_fields(physics: Physics, data: mjx.Data) -> None:
    for name in set(physics.fields) - {*vars(data), *vars(data._impl)}:
        raise JaxparError(f"{physics.name} does not compute {name}. Use --physics native.")


def read_fields(physics: Physics, data: mjx.Data) -> Fields:
    """The declared fields, in C MuJoCo's shapes: MJX keeps rotation matrices square."""
    arrays, blanks = vars(data._impl) | vars(data), physics.blank(physics.fields)
    return {name: arrays[name].reshape(blank.shape) for name, blank in blanks.items()}
