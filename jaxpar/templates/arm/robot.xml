<mujoco model="arm">
  <compiler angle="radian"/>
  <option timestep="0.01" integrator="implicitfast" iterations="4" ls_iterations="6"/>
  <statistic center="0.2 0 0.25" extent="0.9"/>
  <visual><global azimuth="130" elevation="-20"/></visual>

  <default>
    <joint axis="0 1 0" range="-2.5 2.5" damping="4" armature="0.05"/>
    <!-- Nothing needs to collide in a reach, and contacts are most of MJX's time. -->
    <geom type="capsule" size="0.03" rgba="0.3 0.5 0.8 1" contype="0" conaffinity="0"/>
    <position kp="60"/>
  </default>

  <worldbody>
    <light pos="1 -1 2" dir="-1 1 -2"/>
    <geom name="floor" type="plane" size="0 0 1" rgba="0.8 0.8 0.8 1"/>
    <body name="base" gravcomp="1">
      <joint name="turn" axis="0 0 1"/>
      <geom fromto="0 0 0 0 0 0.25" size="0.04"/>
      <body name="upper_arm" pos="0 0 0.25" gravcomp="1">
        <joint name="shoulder"/>
        <geom fromto="0 0 0 0 0 0.3"/>
        <body name="forearm" pos="0 0 0.3" gravcomp="1">
          <joint name="elbow"/>
          <geom fromto="0 0 0 0 0 0.25" size="0.02"/>
          <site name="tip" pos="0 0 0.27" size="0.015" rgba="1 0.8 0.2 1"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="turn"/>
    <position joint="shoulder"/>
    <position joint="elbow"/>
  </actuator>

  <keyframe><key name="home" qpos="0 0.5 1.5"/></keyframe>
</mujoco>
