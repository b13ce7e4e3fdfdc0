"""Move the tip of a MuJoCo Menagerie arm to a point. The model is used just as it comes."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

import jaxpar
from jaxpar import Outcome, PhysicsState, robots

State = tuple[PhysicsState, jax.Array]  # the simulation, and the goal
PERIOD, MAX_TURN = 0.04, 0.08  # seconds in a step, and radians that a servo's target moves in one
SPREAD = 0.5  # Goals are the tips of poses within so many radians of the home pose.


class Reach(jaxpar.ReachingEnv):
    horizon, tolerance = 50, 0.05  # steps in an episode, and metres from the goal

    def __init__(self, backend: jaxpar.Backend, robot: str, tip: str | None = None):
        """`tip` names a body. By default it is the last that the arm's own joints move."""
        model = robots.menagerie_spec(robot).compile()
        self.servos = arm_servos(model)
        joints = model.actuator_trnid[self.servos, 0]
        self.angles, self.speeds = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
        self.limits = np.where(model.jnt_limited[joints], model.jnt_range[joints].T, [[-9], [9]])
        self.tip = model.body(tip).id if tip else model.jnt_bodyid[joints[-1]]
        self.home = model.key_qpos[0] if model.nkey else model.qpos0
        self.rest = model.key_ctrl[0] if model.nkey else np.zeros(model.nu)
        super().__init__(observed=3 * len(joints) + 3, goal=3, actions=len(joints))
        self.physics = backend.load(model, round(PERIOD / model.opt.timestep), fields=["xipos"])

    def reset(self, key: jax.Array) -> tuple[State, dict]:
        start, *aims = jax.random.uniform(key, (4, len(self.servos)), minval=-1, maxval=1)
        physics = self.posed(key, 0.05 * start)
        poses = (self.posed(key, SPREAD * aim) for aim in aims)
        tips = jnp.array([self.physics.forward(pose)["xipos"][self.tip] for pose in poses])
        goal = tips[jnp.argmax(jnp.minimum(tips[:, 2], 0.2))]  # the first clear of the floor
        return (physics, goal), self.observe((physics, goal), self.physics.forward(physics))

    def step(self, state: State, action: jax.Array) -> tuple[State, Outcome]:
        physics, goal = state
        targets = jnp.clip(physics.ctrl[self.servos] + MAX_TURN * action, *self.limits)
        physics = physics._replace(ctrl=physics.ctrl.at[self.servos].set(targets))
        physics, fields, diverged = self.physics.step(physics)
        state = physics, goal
        return state, self.outcome(self.observe(state, fields), diverged=diverged)

    def posed(self, key: jax.Array, offsets: jax.Array) -> PhysicsState:
        """At rest near the home pose. Other actuators, such as a gripper's, hold their own."""
        angles = jnp.clip(self.home[self.angles] + offsets, *self.limits)
        return self.physics.default_state(key)._replace(
            qpos=jnp.array(self.home).at[self.angles].set(angles),
            ctrl=jnp.array(self.rest).at[self.servos].set(angles),
        )

    def observe(self, state: State, fields: dict) -> dict:
        (physics, goal), tip = state, fields["xipos"][self.tip]
        angles, lag = physics.qpos[self.angles], physics.ctrl[self.servos]
        observation = jnp.concatenate([angles, lag - angles, physics.qvel[self.speeds], tip])
        return {"observation": observation, "achieved_goal": tip, "desired_goal": goal}


def arm_servos(model: mujoco.MjModel) -> np.ndarray:
    """The position servos of hinges, along the longest chain that has any."""
    on_joint = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)
    joints = np.where(on_joint, model.actuator_trnid[:, 0], 0)
    on_hinge = on_joint & (model.jnt_type[joints] == int(mujoco.mjtJoint.mjJNT_HINGE))
    is_servo = on_hinge & (model.actuator_gainprm[:, 0] == -model.actuator_biasprm[:, 1])
    chains = [np.array([], int)]  # For each body, the servos between it and the world.
    for body in range(1, model.nbody):
        own = np.flatnonzero(is_servo & (model.jnt_bodyid[joints] == body))
        chains.append(np.append(chains[model.body_parentid[body]], own))
    if not (longest := max(chains, key=len)).size:
        raise jaxpar.JaxparError("this robot has no position servos on hinges, which Reach drives")
    return longest
