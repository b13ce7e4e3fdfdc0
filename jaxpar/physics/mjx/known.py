"""The parts of a model that the MJX step is known to treat as C MuJoCo does.

Whatever is not here is refused, and so a feature of a later MuJoCo is never just ignored.
`tests/test_agreement.py` draws models from these lists.
"""

# Names that start so are for drawing or for the user, or are derived from the others. A flex and a
# plugin are refused as a whole.
INERT_PREFIXES = (
    *("tex_", "mat_", "skin_", "light_", "cam_", "mesh_", "hfield_", "bvh_", "oct_", "tree_"),
    *("name_", "names_", "key_", "numeric_", "text_", "tuple_", "B_", "M_", "D_", "map"),
    *("flex", "efm", "plugin"),
)

# These agree at any value, or at the values in `KINDS`.
FIELDS = {
    "": "qpos0 qpos_spring exclude_signature cap_tendonid ten_J_rownnz ten_J_rowadr ten_J_colind",
    "opt.": """timestep impratio tolerance ls_tolerance noslip_tolerance ccd_tolerance
        sleep_tolerance gravity wind magnetic density viscosity o_margin o_solref o_solimp
        o_friction integrator cone jacobian solver iterations ls_iterations ccd_iterations
        disableflags enableflags sdf_initpoints sdf_iterations fricmix solmix""",
    "body_": """parentid rootid weldid mocapid jntnum jntadr dofnum dofadr treeid geomnum geomadr
        simple sameframe pos quat ipos iquat mass subtreemass inertia invweight0 gravcomp margin
        user plugin contype conaffinity bvhadr bvhnum""",
    "jnt_": """type qposadr dofadr bodyid actuatorid group plasticadr limited actfrclimited
        actgravcomp solref solimp pos axis stiffness range actfrcrange margin user""",
    "dof_": """bodyid jntid parentid treeid Madr simplenum solref solimp frictionloss armature
        damping invweight0 M0 length""",
    "geom_": """type contype conaffinity condim bodyid dataid matid group priority plugin sameframe
        castshadow solref solimp size aabb rbound pos quat friction margin gap user rgba""",
    "site_": "type bodyid dataid matid group sameframe size pos quat user rgba",
    "pair_": "dim geom1 geom2 signature solref solreffriction solimp margin gap friction",
    "eq_": "type obj1id obj2id objtype active0 solref solimp data",
    "tendon_": """type tensionref adr num capadr capnum slipadr matid actuatorid group plasticadr
        treenum treeid limited actfrclimited width solref_lim solimp_lim solref_fri solimp_fri range
        actfrcrange margin stiffness damping armature frictionloss lengthspring length0 invweight0
        user rgba""",
    "wrap_": "type objid prm capstan",
    "actuator_": """trntype dyntype gaintype biastype ctrladr ctrlnum ctrlspec outadr outnum actadr
        actnum trnid cranklength dynprm gainprm biasprm actlimited actrange history historyadr delay
        damping armature group user plugin forcelimited forcerange ctrllimited ctrlrange gear acc0
        length0 lengthrange""",
    "sensor_": """type datatype needstage objtype objid reftype refid intprm dim adr cutoff noise
        history historyadr delay user plugin""",
}

# These agree only while they are zero. Each has the name that a model's file gives it.
WHEN_ZERO = {
    "opt.noslip_iterations": "noslip_iterations",
    "opt.disableactuator": "actuatorgroupdisable",
    "jnt_stiffnesspoly": "nonlinear stiffness",
    "jnt_springyield": "springyield",
    "dof_dampingpoly": "nonlinear damping",
    "geom_surfacevel": "surfacevel",
    "geom_adhesion": "adhesion",
    "geom_fluid": "fluidshape",
    "pair_adhesion": "adhesion",
    "tendon_stiffnesspoly": "nonlinear stiffness",
    "tendon_dampingpoly": "nonlinear damping",
    "tendon_springyield": "springyield",
    "actuator_actearly": "actearly",
    "actuator_dampingpoly": "nonlinear damping",
    "sensor_interval": "interval",
}

# For a field that holds one of MuJoCo's enums: the enum, and the values that agree.
KINDS = {
    "opt.integrator": ("mjtIntegrator", "euler rk4 implicitfast"),
    "opt.solver": ("mjtSolver", "newton cg"),
    "opt.cone": ("mjtCone", "pyramidal elliptic"),
    "opt.fricmix": ("mjtFricMix", "max min geometric"),
    "opt.solmix": ("mjtSolMix", "average series"),
    "jnt_type": ("mjtJoint", "free ball slide hinge"),
    "geom_type": ("mjtGeom", "plane hfield sphere capsule ellipsoid cylinder box mesh"),
    "eq_type": ("mjtEq", "connect weld joint tendon"),
    "tendon_type": ("mjtTendon", "fixed spatial"),
    "wrap_type": ("mjtWrap", "joint pulley site sphere cylinder"),
    "actuator_trntype": ("mjtTrn", "joint jointinparent tendon site"),
    "actuator_dyntype": ("mjtDyn", "none integrator filter filterexact muscle"),
    "actuator_gaintype": ("mjtGain", "fixed affine muscle"),
    "actuator_biastype": ("mjtBias", "none affine muscle"),
    "sensor_type": (
        "mjtSensor",
        """touch accelerometer velocimeter gyro force torque magnetometer rangefinder jointpos
        jointvel tendonpos tendonvel actuatorpos actuatorvel actuatorfrc jointactfrc tendonactfrc
        ballquat ballangvel framepos framequat framexaxis frameyaxis framezaxis framelinvel
        frameangvel framelinacc frameangacc subtreecom subtreelinvel subtreeangmom contact clock""",
    ),
}

# The same for the flags that may be set.
FLAGS = {
    "opt.disableflags": (
        "mjtDisableBit",
        """constraint equality frictionloss limit contact spring damper gravity clampctrl warmstart
        filterparent refsafe sensor midphase eulerdamp autoreset nativeccd island
        multiccd""",
    ),
    "opt.enableflags": ("mjtEnableBit", "energy fwdinv invdiscrete"),
}

# MJX has some more, but finds them by a search that may end 2 cm and 30 degrees off.
CONTACTS = """plane-sphere plane-capsule plane-ellipsoid plane-cylinder plane-box plane-mesh
    hfield-sphere hfield-capsule hfield-box hfield-mesh sphere-sphere sphere-capsule sphere-box
    sphere-mesh capsule-capsule capsule-box capsule-mesh box-box box-mesh mesh-mesh"""
LEAST_FRICTION = 1e-3  # Below it, the edges of a pyramidal cone are too stiff for float32.
WITHOUT_MARGIN = {"box", "mesh", "hfield"}
TOUCH_SITES = {"sphere", "capsule", "ellipsoid", "box"}
