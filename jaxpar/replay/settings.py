"""The `[replay]` table of a config."""

from dataclasses import dataclass

from jaxpar.core.settings import setting
from jaxpar.replay import hindsight


@dataclass(frozen=True, kw_only=True)
class ReplaySettings:
    capacity: int = setting(1_000_000, "transitions kept, over all envs", at_least=1, below=2**31)
    her: hindsight.Strategy = setting("future", "where a goal task's hindsight goals come from")
    her_share: float = setting(0.8, "share of a batch with hindsight goals", at_least=0, at_most=1)
    moved_share: float = setting(
        0.6,
        "share of a HER batch from the steps before the achieved goal moved",
        at_least=0,
        at_most=1,
    )
    far_weight: int = setting(
        1, "weight of a move that ends far from where episodes start", at_least=1, at_most=100
    )
    n_step: int = setting(
        1, "steps of real reward in a target (n-step returns)", at_least=1, at_most=100
    )
    demo_share: float = setting(0.125, "share of a batch from demonstrations", above=0, below=1)
    demo_capacity: int = setting(
        100_000, "room for the steps of demonstrations", at_least=1, below=2**31
    )
