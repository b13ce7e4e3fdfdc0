"""A trainer laid out over the seeds of a run, and what its settings add up to."""

from jaxpar.config.schema import AGENT_NAME, Config, flatten
from jaxpar.config.sweeps import members
from jaxpar.core.env import BaseEnv, Env
from jaxpar.core.user_code import short_name
from jaxpar.engine.devices import describe
from jaxpar.engine.overlap import OverlappedRunner
from jaxpar.engine.runner import Runner
from jaxpar.replay import HindsightSampler
from jaxpar.training.memory import Memory, estimate
from jaxpar.training.trainer import Trainer

_MAIN_SETTINGS = (
    *("hidden", "lr", "gamma", "tau", "noise", "action_penalty", "epsilon", "initial_std"),
    "rnn_size",
)


class Plan:
    def __init__(self, config: Config, task: str | None = None):
        trainer = Trainer(config, task)
        self.config, self.env, self.sizes = trainer.config, trainer.env, trainer.sizes
        self.iterations, self.iteration_steps = trainer.iterations, trainer.sizes.env_steps
        self.eval_iterations = max(1, round(config.eval_every / self.iteration_steps))
        agents, seeds = zip(*((m.agent, m.seed) for m in members(config).values()), strict=True)
        kind = OverlappedRunner if config.overlap else Runner
        self.runner = kind(trainer.program, agents, seeds, trainer.devices, config.eval_episodes)

    @property
    def memory(self) -> Memory:
        return estimate(self.runner)

    def updates_after(self, iterations: int) -> int:
        return max(0, iterations - self.sizes.warmup_iterations) * self.sizes.updates

    def summary(self) -> dict[str, str]:
        config, sizes, replay = self.config, self.sizes, self.runner.program.replay
        relabels = isinstance(getattr(replay, "sampler", None), HindsightSampler)
        options = ", ".join(f"{name}={value}" for name, value in config.task_options.items())
        count = len(members(config))
        seeds = f"{count} agents from seed {config.seed}" if count > 1 else f"seed {config.seed}"
        device = describe(self.runner.devices)
        if config.overlap:
            apart = self.runner.collectors != self.runner.learners
            device += ", half collecting" if apart else "; overlap gains only on an even number"
        ratio = sizes.updates * config.batch_size / self.iteration_steps
        updates = f"{sizes.updates:,} updates of {config.batch_size:,} (replay ratio {ratio:.3g})"
        return {
            "task": config.task
            + f" ({options})" * bool(options)
            + f", {short_name(flatten(config)[AGENT_NAME])}"
            + f", HER {config.replay.her}" * relabels
            + f", {seeds}",
            "agent": _describe_agent(config),
            "device": device,
            "physics": _describe_physics(config, self.env),
            "iteration": f"{sizes.num_envs:,} envs x {sizes.rollout_steps} steps = "
            f"{self.iteration_steps:,} env steps, then "
            + ("one update" if replay.episodic else updates),
            "run": f"{self.iterations:,} iterations: {self.iterations * self.iteration_steps:,} "
            f"env steps, {self.updates_after(self.iterations):,} updates",
            "memory": str(self.memory),
        }


def _describe_physics(config: Config, env: BaseEnv) -> str:
    if not isinstance(env, Env):
        return f"Gymnasium, in {config.workers} workers" if config.workers > 1 else "Gymnasium"
    if not env.physics:
        return "the task's own, in JAX"
    variants = f", {config.randomize.variants} variants" * bool(env.physics.variants)
    reasons, caveat = env.physics.fallback_reasons, ""
    if config.physics == "stock-mjx":
        caveat = ", which may differ from C MuJoCo"
    elif reasons:
        caveat = ", on the CPU and so slower"
    return ". ".join([config.physics + variants + caveat, *[" ".join(reasons)] * bool(reasons)])


def _describe_agent(config: Config) -> str:
    own = vars(config.agent)
    values = {k: config.sweep.get(f"agent.{k}", own[k]) for k in _MAIN_SETTINGS if k in own}
    return ", ".join(
        f"{k} {value}"
        for k, value in values.items()
        if value or k not in ("rnn_size", "action_penalty")
    )
