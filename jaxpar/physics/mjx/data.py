"""Between jaxpar's state and MJX's `Model` and `Data`, for both of MJX's implementations."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp

from jaxpar.physics.base import Physics
from jaxpar.physics.fields import SENSOR_STAGES, Fields
from jaxpar.physics.mjx.library import mjx
from jaxpar.physics.state import PhysicsState


def variant_of(physics: Physics, model: mjx.Model, state: PhysicsState) -> mjx.Model:
    own = {
        name: physics.drawn(state, name).reshape(array.shape)
        for name in physics.variants
        if isinstance(array := vars(model).get(name), jax.Array)
    }
    return model.replace(**own)


def with_state(data: mjx.Data, state: PhysicsState) -> mjx.Data:
    blanks = vars(data)
    return data.replace(
        **{
            name: jnp.asarray(part, blanks[name].dtype).reshape(blanks[name].shape)
            for name, part in state.arrays.items()
        }
    )


def read_state(physics: Physics, state: PhysicsState, data: mjx.Data) -> PhysicsState:
    return state._replace(**{name: getattr(data, name) for name in physics.integrated})


def read_fields(physics: Physics, data: mjx.Data) -> Fields:
    """The declared fields, in C MuJoCo's shapes: MJX keeps rotation matrices square."""
    arrays, blanks = vars(data._impl) | vars(data), physics.blank(physics.fields)
    return {k: arrays[k].reshape(blank.shape).astype(blank.dtype) for k, blank in blanks.items()}


def skipped_fields(physics: Physics) -> Iterator[str]:
    """Reasons to refuse the declared fields that `mjx.step` would leave at zero."""
    for stage in SENSOR_STAGES:
        if stage.is_skipped(physics.model, physics.fields):
            yield (
                f"{physics.name} computes {' and '.join(stage.fields)} only for a sensor. Add a "
                f"sensor of type {stage.sensors[0]} to the model."
            )
