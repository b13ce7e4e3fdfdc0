"""Features of MuJoCo, as edits of the robot in `random_models.py`."""

ON_FLOOR = '<geom name="floor" conaffinity="1"/><geom name="toy" contype="1"/>'
STICK = """<geom name="floor" conaffinity="1"/><worldbody><body name="stick" pos="0 1 0.14">
    <joint name="lift" type="slide" damping="3"/><joint type="ball"/><joint type="slide"
        axis="1 0 0"/>
    <geom name="stick" type="capsule" size="0.05 0.1" euler="10 5 0" contype="1"/></body>
        </worldbody>"""
SERVO = 'kp="300" kv="40"'
FRAME_SENSORS = "pos quat xaxis yaxis zaxis linvel angvel"
SITE_SENSORS = "accelerometer velocimeter gyro force torque magnetometer"
ALL_DATA = "found force torque dist pos normal tangent linvel angvel"


def actuator(xml):
    return f"<actuator>{xml}</actuator>"


def rope(attributes=""):
    sites = '<site site="hook"/><site site="base"/><site site="left"/>'
    return f"<tendon><spatial {attributes}>{sites}</spatial></tendon>"


def sensor(xml):
    return f"<sensor>{xml}</sensor>"


def equality(xml):
    return f"<equality>{xml}</equality>"


INTEGRATORS = {
    "euler": '<option integrator="Euler"/>',
    "implicitfast": '<option integrator="implicitfast"/>',
    "rk4": '<option integrator="RK4"/>',
}

# MJX must step these as C MuJoCo does.
AGREEING = {
    "sparse": '<option jacobian="sparse"/>',
    "sleep": '<flag sleep="enable" energy="enable"/>',
    "joint damping": '<joint name="hinge" damping="30"/><joint name="ball" damping="0.2"/>',
    "free damping": '<joint name="free" damping="0.5" armature="0.01" stiffness="2"/>',
    "springs": """<joint name="slide" stiffness="50" springref="0.1"/><joint name="ball"
        stiffness="1"/>""",
    "armature": '<joint name="elbow" armature="0.1" ref="20"/>',
    "dry friction": '<joint name="slide" frictionloss="4"/><fixed name="fork" frictionloss="1"/>',
    "limits": '<joint name="hinge" range="-3 3" margin="0.01"/><joint name="ball" range="0 5"/>',
    "limit solver": """<joint name="slide" range="-.05 .05" solreflimit="-900 -40"
        solimplimit=".5 .9 .1 .3 3"/>""",
    "gravcomp": '<body name="left" gravcomp="0.8"/><joint name="slide" actuatorgravcomp="true"/>',
    "mocap child": '<body name="handle"><body pos="0.1 0 0"><geom/><site/></body></body>',
    "cameras": """<body name="left"><camera mode="trackcom"/><camera name="eye" pos="0 0 1"/>
        <camera mode="targetbody" target="toy"/></body>""",
    "tendon spring": '<fixed name="chain" stiffness="40" damping="60" springlength="-0.05 0.05"/>',
    "forked damper": '<fixed name="fork" damping="10" armature="0.3"/>',
    "cable": rope('stiffness="200" damping="30" springlength="0 0.6"'),
    "tendon limit": rope('range="0 0.7" armature="0.2"'),
    "wrapping": """<body name="trunk"><geom name="drum" type="cylinder" size="0.12 0.2"
        pos="0.3 0.1 0.05" euler="90 0 0"/></body>
        <tendon><spatial stiffness="30"><site site="base"/><geom geom="drum"/><site site="hand"/>
        <pulley divisor="2"/><site site="hook"/><geom geom="left"/><site site="hand"/></spatial>
        </tendon>""",
    "capstan": """<tendon><spatial stiffness="30"><site site="hook"/><site site="base"
        capstan="0.3"/>
        <site site="right"/></spatial></tendon>""",
    "connect": equality('<connect body1="hand" body2="right" anchor="0.1 0 0"/>'),
    "connect sites": equality('<connect site1="right" site2="grip" solref="0.1 1"/>'),
    "weld": equality('<weld body1="hand" body2="toy" anchor="0.1 0 0" torquescale="0.5"/>'),
    "weld sites": equality('<weld site1="hand" site2="grip" solref="0.1 1"/>'),
    "idle weld": equality('<weld body1="left" active="false"/>'),
    "joint equality": equality('<joint joint1="elbow" joint2="hinge" polycoef="0 1 0.5 0 0"/>'),
    "tendon equality": equality('<tendon tendon1="chain" tendon2="fork"/>'),
    "servo": actuator(f'<position joint="slide" {SERVO} ctrlrange="-0.5 0.5"/>'),
    "saturated servo": actuator(f'<position joint="slide" {SERVO} forcerange="-200 200"/>'),
    "saturated joint": '<joint name="hinge" actuatorfrcrange="-200 200"/>'
    + actuator(f'<position joint="hinge" {SERVO}/><velocity tendon="chain" kv="30"/>'),
    "saturated tendon": """<fixed name="chain" actuatorfrclimited="true"
        actuatorfrcrange="-200 200"/>"""
    + actuator(f'<position tendon="chain" {SERVO}/><velocity tendon="chain" kv="9" gear="2"/>'),
    "forked servo": actuator('<velocity tendon="fork" kv="10"/>'),
    "damper": actuator('<damper joint="slide" kv="90" ctrlrange="0 0.5"/>'),
    "filters": actuator("""<position joint="slide" kp="40" timeconst="0.05"/>
        <general joint="elbow" dyntype="filter" dynprm="0.1" gaintype="affine"
        gainprm="1 1 -2"/>"""),
    "integrator": actuator('<intvelocity joint="hinge" kp="30" kv="9" actrange="-0.03 0.03"/>'),
    "muscle": rope('name="rope"')
    + actuator('<muscle tendon="rope" lengthrange="0.4 1.1" force="300"/>'),
    "ball motor": actuator("""<position joint="ball" gear="0.3 0.2 0.1" kp="2" kv="0.3"/>
        <motor jointinparent="free" gear="1 0 0 0 0.1 0"/>"""),
    "thrusters": actuator("""<velocity site="toy" gear="0 1 1 0.1 0 0" kv="3"/>
        <position site="hand" refsite="right" gear="1 0 0 0 0 0" kp="9" kv="3"/>"""),
    "actuator damping": actuator("""<motor joint="slide" gear="3" damping="4" armature="0.2"/>
        <motor tendon="chain" gear="2" damping="9" armature="0.1"/>
        <motor joint="ball" gear="0.5 1 0" damping="0.1" armature="0.02"/>"""),
    "delay": '<general name="motor" delay="0.012" nsample="5"/>',
    "interpolated delays": actuator("""<motor joint="slide" delay="0.01" nsample="4"
        interp="linear"/>
        <position joint="elbow" kp="2" kv="1" delay="0.009" nsample="6" interp="cubic"/>
        <motor joint="slide" nsample="3"/><motor joint="slide" delay="0.1" nsample="2"/>"""),
    "delayed sensors": sensor("""<gyro site="hand" delay="0.008" nsample="3" cutoff="2"/>
        <accelerometer site="left" delay="0.01" nsample="5" interp="linear"/><clock nsample="2"/>
        <ballquat joint="ball" delay="0.006" nsample="4" interp="cubic"/>"""),
    "site sensors": sensor("".join(f'<{kind} site="hand"/>' for kind in SITE_SENSORS.split())),
    "still sensors": sensor('<accelerometer site="hook"/><accelerometer site="grip"/>'),
    "frame sensors": sensor(
        "".join(
            f'<frame{kind} objtype="geom" objname="hand" reftype="site" refname="right"/>'
            f'<frame{kind} objtype="body" objname="toy"/>'
            for kind in FRAME_SENSORS.split()
        )
        + '<framelinacc objtype="xbody" objname="hand"/><frameangacc objtype="site" objname="toy"/>'
    ),
    "joint sensors": sensor("""<jointvel joint="slide" cutoff="1"/><ballangvel joint="ball"/>
        <tendonpos tendon="chain"/><tendonvel tendon="fork"/><tendonactuatorfrc tendon="chain"/>
        <actuatorpos actuator="motor"/><actuatorvel actuator="motor"/>
        <actuatorfrc actuator="motor"/><jointactuatorfrc joint="hinge"/>"""),
    "subtree sensors": sensor("""<subtreecom body="left"/><subtreelinvel body="trunk"/>
        <subtreeangmom body="trunk"/><clock/>"""),
    "rangefinders": """<asset><hfield name="hills" nrow="3" ncol="4" size="1 1 0.3 0.1"
        elevation="0 1 3 2  2 0 1 4  1 3 0 2"/></asset>
        <worldbody><geom type="hfield" hfield="hills" pos="0.4 0 0.02"/>
        <geom type="cylinder" size="0.3 0.2" pos="1 0.1 1"/></worldbody>
        <body name="right"><site name="down" zaxis="0.2 0.1 -1"/><site name="ahead"
        zaxis="1 0.4 0.3"/></body>"""
    + sensor(
        """<rangefinder site="down"/><rangefinder site="ahead"/><rangefinder site="hand"
        cutoff="0.5"/>"""
    ),
    "contact": ON_FLOOR,
    "rolling friction": ON_FLOOR
    + '<geom name="toy" condim="6" friction="0.7 0.02 0.01" priority="1"/>',
    "no friction": ON_FLOOR + '<geom name="toy" condim="1" priority="1"/>',
    "ice": ON_FLOOR + '<geom name="toy" friction="0.02 0 0" priority="1"/>',
    "margin": ON_FLOOR + '<geom name="toy" margin="0.01" solref="0.03 0.8" solimp="0.8 0.9 0.01"/>',
    "mixing": ON_FLOOR
    + """<option fricmix="geometric" solmix="series" impratio="3"/><geom name="floor"
        friction="0.3" solref="0.04 1"/>""",
    "pair": """<contact><pair geom1="floor" geom2="toy" condim="4" friction="0.5 0.9 0.02"/>
        </contact>""",
    "upright capsule": STICK,
    "contact limit": STICK
    + ON_FLOOR
    + '<custom><numeric name="max_contact_points" data="1"/></custom>',
    "touch": ON_FLOOR
    + '<body name="toy"><body><geom size="0.03"/><site name="load"/></body></body>'
    + sensor('<touch site="toy"/><force site="load"/>'),
    "contact sensors": STICK
    + ON_FLOOR
    + sensor(f"""<contact geom1="toy" geom2="floor" data="{ALL_DATA}"/>
        <contact body2="stick" data="{ALL_DATA}" num="3" reduce="mindist"/>
        <contact data="found force" reduce="maxforce" num="2"/><contact subtree1="trunk"/>
        <contact geom2="floor" data="found force torque dist pos normal tangent"
        reduce="netforce"/>"""),
}

# Options under which the features above must agree too, unless the mix is refused.
SETTINGS = {
    "elliptic": '<option cone="elliptic" impratio="5"/>',
    "cg": '<option solver="CG"/>',
    "fluid": '<option density="50" viscosity="0.5" wind="1 0 0"/>',
    **{
        f"no {flag}": f'<flag {flag}="disable"/>'
        for flag in (
            *("constraint", "equality", "frictionloss", "limit", "contact", "spring", "damper"),
            *("gravity", "clampctrl", "warmstart", "refsafe", "sensor", "eulerdamp"),
        )
    },
}

# These must be refused, with those words.
REFUSED = {
    "noslip_iterations": '<option noslip_iterations="3"/>',
    "actuatorgroupdisable": '<option actuatorgroupdisable="0"/>',
    "integrator implicit": '<option integrator="implicit"/>',
    "integrator discrete": '<option integrator="discrete"/>',
    "solver pgs": '<option solver="PGS"/>',
    "flag actuation": '<flag actuation="disable"/>',
    "friction below": ON_FLOOR + '<geom name="toy" condim="3" friction="0" priority="1"/>',
    "flag override": '<flag override="enable"/>',
    "flag diagexact": '<flag diagexact="enable"/>',
    "flag speculative": '<flag speculative="enable"/>',
    "nonlinear stiffness, as in joint 'slide'": '<joint name="slide" stiffness="1 2 3"/>',
    "nonlinear damping, as in joint 'ball'": '<joint name="ball" damping="0.1 0.1"/>',
    "nonlinear damping, as in tendon 'fork'": '<fixed name="fork" damping="1 2"/>',
    "nonlinear damping, as in actuator 'motor'": '<general name="motor" damping="1 2"/>',
    "springyield": '<joint name="slide" stiffness="9" springyield="0.1"/>',
    "surfacevel, as in geom 'floor'": '<geom name="floor" surfacevel="1 0 0 0 0 0"/>',
    "adhesion, as in geom 'toy'": '<geom name="toy" adhesion="1"/>',
    "fluidshape": '<geom name="hand" fluidshape="ellipsoid"/>',
    "actearly": actuator('<general joint="slide" dyntype="filter" actearly="true"/>'),
    "trntype body": actuator('<adhesion body="toy" ctrlrange="0 1"/>'),
    "trntype slidercrank": actuator(
        '<general cranksite="left" slidersite="hook" cranklength="2"/>'
    ),
    "interval": sensor('<clock interval="0.012" nsample="2"/>'),
    "sensor type e_kinetic, as in sensor 'watts'": sensor('<e_kinetic name="watts"/>'),
    "sensor type geomdist": sensor('<distance geom1="toy" geom2="hand"/>'),
    "rangefinders need": sensor('<rangefinder site="hand" data="dist normal"/>'),
    "spatial tendons out of sensor 'wrist'": rope() + sensor('<force name="wrist" site="hand"/>'),
    "match no site": sensor('<contact site="toy"/>'),
    "within a gap": '<geom name="floor" gap="0.1"/>' + sensor("<contact/>"),
    "touch sensor on a cylinder": '<site name="left" type="cylinder"/>'
    + sensor('<touch site="left"/>'),
    "sphere-cylinder contact": ON_FLOOR
    + '<worldbody><geom type="cylinder" size="0.1 0.1" pos="2 0 0" conaffinity="1"/></worldbody>',
    "margin=\"0\" on geom 'hand'": ON_FLOOR + '<geom name="hand" contype="1" margin="0.01"/>',
    "no flex": """<worldbody><flexcomp name="string" type="grid" dim="1" count="2 1 1" pos="0 2 1">
        <contact contype="0" conaffinity="0"/><edge equality="true"/></flexcomp></worldbody>""",
}
