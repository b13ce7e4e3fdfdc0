"""SAC with a residual critic, AdamW and a cosine schedule, exported to ONNX.

python residual_critic.py
jaxpar train halfcheetah-sac --agent.name residual_critic.py:ResidualSAC --agent.updates 125000
"""

import flax.linen as nn
import optax

import jaxpar


class Residual(nn.Module):
    width: int
    blocks: int
    outputs: int

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(self.width)(x)
        for _ in range(self.blocks):
            inner = nn.silu(nn.Dense(2 * self.width)(nn.LayerNorm()(x)))
            x = x + nn.Dense(self.width)(inner)
        return nn.Dense(self.outputs)(nn.LayerNorm()(x))


class ResidualSAC(jaxpar.agents.SAC):
    blocks: int = jaxpar.setting(2, "residual blocks in each critic", at_least=1)
    updates: int = jaxpar.setting(8_000, "critic updates in the schedule", at_least=1)
    weight_decay = 0.01  # a new default for one of SAC's settings

    def critic_network(self, outputs):
        return Residual(width=64, blocks=self.blocks, outputs=outputs)

    def optimizer(self, network):
        if network == "actor":
            return super().optimizer(network)
        schedule = optax.cosine_decay_schedule(self.lr, self.updates)
        return optax.adamw(schedule, weight_decay=self.weight_decay)


if __name__ == "__main__":
    run = jaxpar.train("pendulum-sac", agent=ResidualSAC, total_steps=32_000)
    print(jaxpar.export(run, run.path / "policy.onnx"))
    print("return", jaxpar.evaluate(run)["return"])
