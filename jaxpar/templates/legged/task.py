"""Unitree's Go1 follows a joystick: a speed forwards, a speed sideways and a rate of turn."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium import spaces

import jaxpar
from jaxpar import Outcome, PhysicsState, robots

FEET, TROT = ("FR", "FL", "RR", "RL"), np.array([0, 0.5, 0.5, 0])  # each foot's phase in a stride
PERIOD, SUBSTEPS = 0.02, 4  # seconds between actions, and physics steps in that time
KP, KD, ACTION_SCALE = 40.0, 1.0, 0.6  # the servos' gains, and radians for an action of 1
STRIDE, CLEARANCE = 0.4, 0.07  # seconds for a stride, and metres that a foot lifts
TOP_SPEEDS = np.array([1.0, 0.5, 1.0])  # m/s, m/s and rad/s
HISTORY, MAX_DELAY = 3, 1  # in control steps
NOISE = {"gyro": 0.2, "gravity": 0.05, "angles": 0.02, "speeds": 1.0}
WEIGHTS = {
    **{"alive": 0.5, "speed": 2.0, "turn": 1.0, "gait": 1.0},
    **{"tilt": -5.0, "bounce": -1.0, "wobble": -0.03, "pose": -0.3, "jerk": -0.01, "power": -5e-4},
}


class State(NamedTuple):
    physics: PhysicsState
    key: jax.Array
    level: jax.Array  # the curriculum's share of the top speeds and pushes
    command: jax.Array
    phase: jax.Array | float  # of the stride, from 0 to 1
    delay: jax.Array
    actions: jax.Array  # newest first, as are the readings
    readings: jax.Array


class Joystick(jaxpar.Env):
    horizon, initial_curriculum = 500, 0.5
    critic_only = ("privileged",)
    summed_metrics = tuple(f"reward/{name}" for name in WEIGHTS)
    averaged_metrics = ("speed_error", "turn_error")

    def __init__(self, backend: jaxpar.Backend, push_speed: float = 0.5):
        spec = robots.menagerie_spec("unitree_go1")
        robots.collide_only(spec, FEET, ground="floor")
        spec.option.timestep, spec.option.iterations = PERIOD / SUBSTEPS, 20
        spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_PYRAMIDAL, 1
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        spec.camera("tracking").name = "track"  # which `jaxpar render` follows
        for foot in FEET:
            spec.geom(foot).condim, spec.geom(foot).solimp[:2] = 3, (0.9, 0.95)
        model = spec.compile()
        model.actuator_gainprm[:, 0], model.actuator_biasprm[:, 1] = KP, -KP
        model.dof_damping[6:] = KD

        self.physics = backend.load(model, SUBSTEPS, fields=["site_xpos", "actuator_force"])
        self.home, self.push_speed = model.key("home").qpos, push_speed
        self.trunk, self.toe = model.body("trunk").id, model.geom(FEET[0]).id
        self.feet = np.array([model.site(foot).id for foot in FEET])
        self.action_space = spaces.Box(-1.0, 1.0, (model.nu,))
        _, obs = jax.eval_shape(self.reset, jax.random.key(0))
        self.observation_space = spaces.Dict(
            {name: spaces.Box(-np.inf, np.inf, part.shape) for name, part in obs.items()}
        )
        self.export_metadata = {"kp": KP, "kd": KD, "action_scale": ACTION_SCALE, "stride": STRIDE}

    def reset(self, key: jax.Array, level: jax.Array | float = 1.0) -> tuple[State, dict]:
        key, pose_key, command_key, delay_key = jax.random.split(key, 4)
        bend = jax.random.uniform(pose_key, (12,), minval=-0.1, maxval=0.1)
        qpos = jnp.array(self.home).at[7:].add(bend)
        physics = self.physics.default_state(key)._replace(qpos=qpos)
        readings = jnp.tile(self.sense(physics, jnp.zeros(12), key), (HISTORY, 1))
        delay = jax.random.randint(delay_key, (), 0, MAX_DELAY + 1)
        command, actions = level * draw_command(command_key), jnp.zeros((MAX_DELAY + 1, 12))
        state = State(physics, key, jnp.float32(level), command, 0.0, delay, actions, readings)
        return state, self.observe(state, self.physics.forward(physics))

    def step(self, state: State, action: jax.Array) -> tuple[State, Outcome]:
        key, push_key, noise_key, change_key, command_key = jax.random.split(state.key, 5)
        actions = robots.shifted(state.actions, action)
        physics = robots.pushed(push_key, state.physics, 0.004, state.level * self.push_speed)
        targets = self.home[7:] + ACTION_SCALE * actions[state.delay]
        physics, fields, diverged = self.physics.step(physics._replace(ctrl=targets))

        velocity, gyro, gravity = motion(physics)
        speed_error = jnp.linalg.norm(velocity[:2] - state.command[:2])
        turn_error = jnp.abs(gyro[2] - state.command[2])
        lift = jnp.maximum(jnp.sin(2 * jnp.pi * (state.phase + TROT)), 0) * state.command.any()
        heights = fields["site_xpos"][self.feet, 2] - 0.023  # above where a standing foot is
        terms = {
            "alive": jnp.ones(()),
            "speed": jnp.exp(-speed_error / 0.4),
            "turn": jnp.exp(-turn_error / 0.5),
            "gait": jnp.exp(-jnp.abs(heights - CLEARANCE * lift).sum() / 0.1),
            "tilt": jnp.sum(gravity[:2] ** 2),
            "bounce": velocity[2] ** 2,
            "wobble": jnp.sum(gyro[:2] ** 2),
            "pose": jnp.sum((physics.qpos[7:] - self.home[7:]) ** 2),
            "jerk": jnp.sum((action - state.actions[0]) ** 2),
            "power": jnp.abs(fields["actuator_force"] * physics.qvel[6:]).sum(),
        }
        rewards = {f"reward/{name}": WEIGHTS[name] * x * PERIOD for name, x in terms.items()}

        changes = jax.random.bernoulli(change_key, 0.004)
        state = state._replace(
            physics=physics,
            key=key,
            command=jnp.where(changes, state.level * draw_command(command_key), state.command),
            phase=(state.phase + PERIOD / STRIDE) % 1,
            actions=actions,
            readings=robots.shifted(state.readings, self.sense(physics, action, noise_key)),
        )
        obs, fallen = self.observe(state, fields), (gravity[2] > -0.5) | (physics.qpos[2] < 0.15)
        metrics = {"speed_error": speed_error, "turn_error": turn_error, **rewards}
        return state, Outcome(obs, sum(rewards.values()), fallen, diverged, metrics=metrics)

    def update_curriculum(self, level: jax.Array, episode: jaxpar.Episode) -> jax.Array:
        """An env that stayed up and kept to its commands gets faster ones."""
        kept = (episode.metrics["length"] == self.horizon) & (episode.metrics["speed_error"] < 0.25)
        return jnp.minimum(level + 0.25 * kept, 1)

    def sense(self, physics: PhysicsState, action: jax.Array, key: jax.Array) -> jax.Array:
        """What the real robot can measure."""
        _, gyro, gravity = motion(physics)
        joints = {"angles": physics.qpos[7:] - self.home[7:], "speeds": physics.qvel[6:]}
        terms = {"gyro": gyro, "gravity": gravity, **joints, "action": action}
        return robots.with_noise(key, terms, NOISE)

    def observe(self, state: State, fields: dict) -> dict:
        physics, angle = state.physics, 2 * jnp.pi * state.phase
        clock = jnp.array([jnp.sin(angle), jnp.cos(angle)]) * state.command.any()
        mass = self.physics.drawn(physics, "body_mass")[self.trunk]
        friction = self.physics.drawn(physics, "geom_friction")[self.toe, 0]
        heights = jnp.append(fields["site_xpos"][self.feet, 2], physics.qpos[2])
        return {
            "sensors": jnp.hstack([state.command, clock, state.readings.ravel()]),
            "privileged": jnp.hstack([*motion(physics), heights, mass, friction, state.delay]),
        }


def motion(physics: PhysicsState) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The trunk's velocity, its angular velocity and gravity's direction, in its own frame."""
    turned = physics.qpos[3:7]
    velocity = robots.in_body_frame(turned, physics.qvel[:3])
    return velocity, physics.qvel[3:6], robots.gravity_direction(turned)


def draw_command(key: jax.Array) -> jax.Array:
    """One in ten is to stand still."""
    draws = jax.random.uniform(key, (4,))
    return TOP_SPEEDS * (2 * draws[:3] - 1) * (draws[3] > 0.1)
