"""Episodes on disk, as Minari datasets."""

import re
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from jaxpar.core.env import BaseEnv, BaseGoalEnv
from jaxpar.core.errors import JaxparError, explained, import_extra
from jaxpar.core.precision import in_float32
from jaxpar.core.types import ACHIEVED, DESIRED, PyTree, Transition, by_path, shapes_of, show_shapes
from jaxpar.experience.episodes import join_steps, split_episodes


def check_vacant(path: str | Path) -> Path:
    """The folder for a new dataset, once it is known that one can be written there."""
    _minari()
    if (path := Path(path).expanduser()).exists():
        raise JaxparError(f"{path} already exists. Choose another folder for the dataset.")
    return path


def save_dataset(steps: Transition, env: BaseEnv, path: str | Path) -> Path:
    """Write what `collect` gave to a new folder. An unfinished episode is marked as truncated."""
    minari, path = _minari(), check_vacant(path)
    name = re.sub(r"[^-\w]", "_", path.name)
    with explained(f"cannot write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as partial:
            (whole := Path(partial).absolute() / name).mkdir()  # Minari fails on a relative path.
            storage = minari.dataset.minari_storage.MinariStorage.new(
                whole / "data", env.observation_space, env.action_space, jpeg_encoding=False
            )
            dataset_id = name if re.search(r".-v\d+$", name) else f"{name}-v0"
            storage.update_metadata(
                {"dataset_id": dataset_id, "minari_version": minari.__version__}
            )
            buffer = minari.data_collector.EpisodeBuffer
            storage.update_episodes(buffer(**_as_minari(each)) for each in split_episodes(steps))
            whole.rename(path)
    return path


@in_float32
def load_dataset(
    path: str | Path, env: BaseEnv, limit: tuple[str, int] | None = None
) -> Transition:
    """A dataset's episodes as flat steps of `env`. `limit` names a bound on their number."""
    minari, path, like = _minari(), Path(path).expanduser(), env.make_batch().step_shapes()
    storage_class = minari.dataset.minari_storage.MinariStorage
    try:
        about = storage_class.read_raw_metadata(path / "data")
        if not {"observation_space", "action_space"} <= about.keys():
            # Minari would get them by making the env that the dataset names, which runs any code.
            raise JaxparError("it does not state its observation and action spaces")
        storage = storage_class.read(path / "data")
        _check_spaces(storage, env)
        if not storage.total_steps:
            raise JaxparError("it has no steps")
        if limit and storage.total_steps > limit[1]:
            raise JaxparError(f"it has {storage.total_steps:,} steps. Raise {limit[0]} to that.")
        episodes = list(storage.get_episodes(range(storage.total_episodes)))
        steps = join_steps([_as_steps(episode, env, like) for episode in episodes])
        if missing := by_path(like.info).keys() - _infos(episodes[0], like).keys():
            _check_unneeded(sorted(missing), steps, env)
        return steps
    except (JaxparError, OSError, ValueError, KeyError, AssertionError, ImportError) as error:
        raise JaxparError(f"cannot use {path} as a Minari dataset: {error}") from error


def _minari() -> Any:
    import_extra("h5py", "datasets")
    return import_extra("minari", "datasets")


def _as_minari(episode: Transition) -> dict[str, Any]:
    def with_first(first: PyTree, rest: PyTree) -> PyTree:
        return jax.tree.map(lambda a, b: np.concatenate([a[:1], b]), first, rest)

    truncations = episode.truncated.copy()
    truncations[-1] |= ~episode.terminated[-1]
    infos = with_first(jax.tree.map(np.zeros_like, episode.info), episode.info)
    return {
        "observations": with_first(episode.obs, episode.next_obs),
        "actions": episode.action,
        "rewards": episode.reward,
        "terminations": episode.terminated,
        "truncations": truncations,
        "infos": infos if isinstance(infos, dict | None) else {"info": infos},
    }


def _check_spaces(storage: Any, env: BaseEnv) -> None:
    def describe(space: spaces.Space) -> str:
        return (
            str(space)
            if isinstance(space, spaces.Discrete)
            else show_shapes(shapes_of(space.sample()))
        )

    for kind in ("observation", "action"):
        theirs, ours = (describe(getattr(side, f"{kind}_space")) for side in (storage, env))
        if theirs != ours:
            raise JaxparError(f"its {kind}s are {theirs}, and the task's are {ours}")


def _infos(episode: dict[str, Any], like: Transition) -> dict[str, np.ndarray]:
    infos = episode["infos"] or {}
    return by_path(infos if isinstance(like.info, dict) else infos.get("info"))


def _check_unneeded(missing: list[str], steps: Transition, env: BaseEnv) -> None:
    """Minari's collector leaves infos out by default, and most rewards do not depend on them."""
    if isinstance(env, BaseGoalEnv):
        verdict = jax.vmap(env.judge)(steps.next_obs[ACHIEVED], steps.obs[DESIRED], steps.info)
        if not np.allclose(verdict.reward, steps.reward, rtol=1e-4, atol=1e-6):
            raise JaxparError(f"its infos lack '{missing[0]}', which the task's reward needs")


def _as_steps(episode: dict[str, Any], env: BaseEnv, like: Transition) -> Transition:
    length, obs = len(episode["rewards"]), episode["observations"]
    if not 1 <= length <= env.horizon:
        raise JaxparError(
            f"an episode has {length:,} steps, and the task's have 1 to {env.horizon}"
        )
    infos = _infos(episode, like)
    info = [
        infos.get(name, np.zeros((length, *part.shape)))[-length:]
        for name, part in by_path(like.info).items()
    ]
    step: Any = np.arange(length)
    last, terminated = step == length - 1, episode["terminations"][-1]
    given = Transition(
        obs=jax.tree.map(lambda x: x[:-1], obs),
        action=episode["actions"],
        reward=episode["rewards"],
        next_obs=jax.tree.map(lambda x: x[1:], obs),
        terminated=last & terminated,
        truncated=last & (episode["truncations"][-1] or not terminated),
        diverged=step < 0,
        step=step,
        info=jax.tree.unflatten(jax.tree.structure(like.info), info),
    )

    def conform(array: np.ndarray, one: jax.ShapeDtypeStruct) -> np.ndarray:
        if array.shape != (length, *one.shape):
            raise JaxparError(f"an array is {array.shape} where {(length, *one.shape)} is needed")
        if not np.isfinite(array).all():
            raise JaxparError(f"episode {episode['id']} holds a NaN or an infinity")
        return array.astype(one.dtype)

    steps, box = jax.tree.map(conform, given, like), env.action_space
    if isinstance(box, spaces.Box):  # Tasks clip their actions, and agents expect no others.
        return steps._replace(action=np.clip(steps.action, box.low, box.high))
    return steps
