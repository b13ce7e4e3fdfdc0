"""Walk Menagerie's Go1 with the legged template's export, and no JAX: go1_walks.py go1.onnx"""

import json
import sys

import mujoco
import mujoco_menagerie
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
task = json.loads(session.get_modelmeta().custom_metadata_map["task"])
model = mujoco_menagerie.load("unitree_go1")  # with all the contacts that training left out
model.actuator_gainprm[:, 0], model.actuator_biasprm[:, 1] = task["kp"], -task["kp"]
model.dof_damping[6:] = task["kd"]
data, home = mujoco.MjData(model), model.key("home").qpos[7:]
mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)

command, action, readings = [0.8, 0, 0], np.zeros(12), []  # m/s forwards and sideways, and rad/s
while data.time < 10:
    mujoco.mj_kinematics(model, data)
    gravity, angle = -data.body("trunk").xmat[6:], 2 * np.pi * data.time / task["stride"]
    reading = np.hstack([data.qvel[3:6], gravity, data.qpos[7:] - home, data.qvel[6:], action])
    readings = [reading, *(readings or [reading] * 2)][:3]
    sensors = np.hstack([command, np.sin(angle), np.cos(angle), *readings], dtype=np.float32)
    action = session.run(None, {"sensors": sensors[None]})[0][0]
    data.ctrl = home + task["action_scale"] * action
    mujoco.mj_step(model, data, round(0.02 / model.opt.timestep))
print(f"walked {np.linalg.norm(data.qpos[:2]):.1f} m in 10 s")
