"""An Optuna search of 60 trials in one process. Only a new width compiles anything."""

import functools

import jax
import optuna

import jaxpar

STAGES = 4


@functools.cache
def trainer_for(width):
    return jaxpar.make_trainer("pendulum-ppo", agent={"hidden": [width, width]}, eval_episodes=32)


def objective(trial):
    trainer = trainer_for(trial.suggest_categorical("width", [32, 64]))
    key = jax.random.key(trial.number)
    state = trainer.init(
        key,
        lr=trial.suggest_float("lr", 1e-4, 1e-2, log=True),
        gamma=1 - trial.suggest_float("one_minus_gamma", 0.005, 0.2, log=True),
        entropy_bonus=trial.suggest_float("entropy_bonus", 0, 0.03),
    )
    for stage in range(STAGES):
        state, _ = trainer.run(state, trainer.iterations // STAGES)
        score = float(trainer.evaluate(state, jax.random.key(0))["eval/return"])
        trial.report(score, stage)
        if trial.should_prune():
            raise optuna.TrialPruned
    return score


study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(objective, n_trials=60)
print("best", study.best_params)
print("trials", len(study.trials))
print("return", study.best_value)
