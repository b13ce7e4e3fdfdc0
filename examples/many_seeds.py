"""64 seeds of PPO on Pendulum in one compiled program, with no run folder."""

import jax
import numpy as np

import jaxpar

trainer = jaxpar.make_trainer("pendulum-ppo", eval_episodes=32)


def train(key):
    state, curves = trainer.run(trainer.init(key))
    return state, curves, trainer.evaluate(state, key)["eval/return"]


keys = jax.random.split(jax.random.key(0), 64)
states, curves, returns = jax.jit(jax.vmap(train))(keys)

print("curves", curves["train/return"].shape)  # [seed, iteration]
best = trainer.policy(jax.tree.map(lambda x: x[returns.argmax()], states))
print("torque", best([0.0, 1.0, 0.0]))
print("distinct", len(np.unique(returns)))
print("return", np.median(returns))
