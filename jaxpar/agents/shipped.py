"""The agents that ship with jaxpar."""

from jaxpar.core.registry import Entry

AGENTS = {
    name.lower(): Entry(f"jaxpar.agents.{name.lower()}:{name}", summary)
    for name, summary in {
        "DDPG": "deterministic policy gradient, for continuous actions",
        "TD3": "DDPG with twin critics and smoothed targets",
        "SAC": "soft actor-critic with a learned temperature, for continuous actions",
        "TQC": "SAC with truncated quantile critics",
        "FastSAC": "SAC with categorical critics and small noise, for many envs and real robots",
        "DQN": "double Q-learning, for discrete actions",
        "PPO": "proximal policy optimisation, for any actions, with or without memory",
        "ARS": "augmented random search, for any actions",
    }.items()
}
