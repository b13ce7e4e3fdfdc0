"""Rangefinders. MJX's rays pass through cylinders and height fields."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxpar.physics.mjx.library import mjx, ray

_CYLINDER, _HFIELD = int(mujoco.mjtGeom.mjGEOM_CYLINDER), int(mujoco.mjtGeom.mjGEOM_HFIELD)


def ranges(model: mujoco.MjModel, m: mjx.Model, d: mjx.Data, sites: np.ndarray) -> jax.Array:
    """The distance along each site's z axis to the nearest surface, or -1. They share a body."""
    body, geoms = model.site_bodyid[sites[0]], np.arange(model.ngeom)
    colours = np.vstack([model.mat_rgba, model.geom_rgba])
    alpha = colours[np.where(model.geom_matid < 0, model.nmat + geoms, model.geom_matid), 3]
    seen = (alpha != 0) & (model.geom_bodyid != body)
    m = m.replace(mat_rgba=jnp.asarray(colours))  # MJX indexes it even if there is no material.

    def distance(origin: jax.Array, direction: jax.Array) -> jax.Array:
        def local(geom: np.ndarray) -> tuple[jax.Array, jax.Array]:
            turned = d.geom_xmat[geom].mT
            return jnp.matvec(turned, origin - d.geom_xpos[geom]), turned @ direction

        others, _ = mjx.ray(m, d, origin, direction, bodyexclude=body)
        hits = [jnp.where(others < 0, jnp.inf, others)]
        if (cylinders := geoms[seen & (model.geom_type == _CYLINDER)]).size:
            hits.append(jax.vmap(_cylinder)(m.geom_size[cylinders], *local(cylinders)).min())
        for geom in geoms[seen & (model.geom_type == _HFIELD)]:
            field = model.hfield(model.geom_dataid[geom])
            hits.append(_height_field(field.size, field.data, *local(geom)))
        nearest = jnp.stack(hits).min()
        return jnp.where(nearest < jnp.inf, nearest, -1.0)

    return jax.vmap(distance)(d.site_xpos[sites], d.site_xmat[sites, :, 2])


def _cylinder(size: jax.Array, origin: jax.Array, direction: jax.Array) -> jax.Array:
    (radius, half_height, _), signs = size, np.array([-1.0, 1.0])
    a, b = direction[:2] @ direction[:2], direction[:2] @ origin[:2]
    side = (signs * jnp.sqrt(b**2 - a * (origin[:2] @ origin[:2] - radius**2)) - b) / a
    caps = (signs * half_height - origin[2]) / direction[2]
    on_side = jnp.abs(origin[2] + side * direction[2]) <= half_height
    on_cap = jnp.linalg.norm(origin[:2] + caps[:, None] * direction[:2], axis=1) <= radius
    return _nearest(jnp.append(side, caps), jnp.append(on_side, on_cap))


def _height_field(
    size: np.ndarray, elevation: np.ndarray, origin: jax.Array, direction: jax.Array
) -> jax.Array:
    """The cost follows the grid's rows plus its columns, and not their product."""
    (width, depth, top, base), (rows, columns) = size, elevation.shape
    half_base = jnp.array([width, depth, base / 2])
    on_base = ray.ray_geom(half_base, origin.at[2].add(base / 2), direction, mjx.GeomType.BOX)

    # In cells and in units of the greatest height, the surface lies in the box from 0 to `corner`.
    corner = np.array([columns - 1.0, rows - 1.0, 1.0])
    scale = corner / (2 * width, 2 * depth, top)
    start, pace = (origin + np.array([width, depth, 0])) * scale, direction * scale
    walls = np.stack([np.zeros(3), corner * (1, 1, 1.001)])  # The surface touches the top.
    faces = (walls - start) / jnp.where(pace == 0, 1e-20, pace)
    enters, leaves = faces.min(axis=0).max(), faces.max(axis=0).min()
    vertices = jnp.dstack([*np.meshgrid(np.arange(columns), np.arange(rows)), elevation])

    def clearance(t: jax.Array) -> jax.Array:
        point = start + t * pace
        cell = jnp.int32(jnp.clip(point[:2], 0, corner[:2] - 1))
        # XLA may round `cell` differently at each use, so a corner's place comes with its height.
        around = jax.lax.dynamic_slice(vertices, (cell[1], cell[0], 0), (2, 2, 3))
        (x, y), ((low, east), (north, high)) = point[:2] - around[0, 0, :2], around[..., 2]
        side = jnp.where(y > x, north, east)  # Each cell is two triangles, on its diagonal.
        surface = low + jnp.maximum(x, y) * (side - low) + jnp.minimum(x, y) * (high - side)
        return point[2] - surface

    # The clearance is a straight line between the ray's crossings of the triangles' edges.
    crossings = [
        (np.arange(columns) - start[0]) / pace[0],
        (np.arange(rows) - start[1]) / pace[1],
        (np.arange(1 - rows, columns) - start[0] + start[1]) / (pace[0] - pace[1]),
    ]
    first = jnp.maximum(enters, 0)
    times = jnp.clip(jnp.nan_to_num(jnp.hstack([*crossings, first, leaves])), first, leaves)
    above = clearance(first) > 0
    crossed = (jax.vmap(clearance)(times) > 0) != above
    after = _nearest(times, crossed)
    # For the same reason, `after` may seem to be less than itself.
    before = times.max(where=~crossed & (times < after), initial=first)
    on_top = before + (after - before) / (1 - clearance(after) / clearance(before))
    hits = jnp.array([on_top, enters, leaves])
    real = jnp.array([after < jnp.inf, ~above, clearance(leaves) < 0]) & (first <= leaves)
    return jnp.minimum(on_base, _nearest(hits, real))


def _nearest(distances: jax.Array, hit: jax.Array) -> jax.Array:
    return distances.min(where=hit & (distances >= 0), initial=jnp.inf)
