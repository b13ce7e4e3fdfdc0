"""The agents that ship with jaxpar."""

from jaxpar.core.registry import Entry

AGENTS = {
    "ddpg": Entry(
        "jaxpar.agents.ddpg:DDPG", "deterministic policy gradient, for continuous actions"
    ),
    "td3": Entry("jaxpar.agents.td3:TD3", "DDPG with twin critics and smoothed targets"),
}
