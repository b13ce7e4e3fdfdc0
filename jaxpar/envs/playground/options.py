"""A Playground task's options: entries of the env's own config, and jaxpar's few."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from flax.traverse_util import flatten_dict

from jaxpar.core.errors import JaxparError, unknown

RANDOMIZE, CURRICULUM = "domain_randomization", "curriculum."
_FOR_MJX = {"impl", "naconmax", "naccdmax", "njmax"}


@dataclass(frozen=True)
class Options:
    config: Any
    """Playground's `ConfigDict`."""
    randomize: bool
    fading: dict[str, tuple[float, float]]
    """For entries of the config, their value at the start of training, and their own."""
    fade_steps: float
    coaching: float
    """The first strength of the env's entry in `COACHING`, which fades to 0."""

    @classmethod
    def read(cls, config: Any, options: Mapping[str, Any]) -> "Options":
        given, known = flatten_dict(dict(options), sep="."), flatten_dict(config.to_dict(), sep=".")
        randomize, steps = given.pop(RANDOMIZE, False), given.pop(CURRICULUM + "steps", None)
        coaching = given.pop(CURRICULUM + "coaching", 0.0)
        for option in given.keys() & _FOR_MJX:
            raise JaxparError(f"task_options.{option} would do nothing here. Use --physics.")
        for option in given:
            if option.removeprefix(CURRICULUM) not in known:
                faded = CURRICULUM * option.startswith(CURRICULUM)
                others = [RANDOMIZE, CURRICULUM + "steps", CURRICULUM + "coaching"]
                raise unknown("task option", option, [*(faded + key for key in known), *others])
        starts = {k.removeprefix(CURRICULUM): v for k, v in given.items() if k not in known}
        own = {key: value for key, value in given.items() if key in known}
        try:
            config.update_from_flattened_dict(own)
        except TypeError as error:
            raise JaxparError(f"task_options: {error}") from error
        fading = {key: (start, (known | own)[key]) for key, start in starts.items()}

        if config.get("vision"):
            raise JaxparError("a Playground env cannot have vision here: networks take no images")
        if not isinstance(randomize, bool):
            raise JaxparError(f"task_options.{RANDOMIZE} must be true or false, not {randomize!r}")
        for key, ends in {**fading, "coaching": (coaching, 0)}.items():
            if not all(isinstance(end, int | float) for end in ends):
                raise JaxparError(f"task_options.{CURRICULUM}{key} can fade only between numbers")
        if (fading or coaching or steps is not None) and not (
            type(steps) in (int, float) and steps >= 0
        ):
            raise JaxparError(
                f"task_options.{CURRICULUM}steps must be the env steps over which it fades, not "
                f"{steps!r}"
            )
        return cls(config, randomize, fading if steps else {}, steps or 0, coaching if steps else 0)

    def at(self, left: Any) -> dict[str, Any]:
        """The fading entries, with that share of their way `left` to go."""
        return {key: own + left * float(start - own) for key, (start, own) in self.fading.items()}

    def config_with(self, entries: Mapping[str, Any]) -> Any:
        """A copy of the config, in which the entries may be traced."""
        config = copy.deepcopy(self.config)
        with config.ignore_type():
            config.update_from_flattened_dict(entries)
        return config
