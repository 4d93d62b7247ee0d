"""Keep Gymnasium-Robotics' arms and hands working under a newer MuJoCo."""

import importlib
import sys
from types import SimpleNamespace


def mend_joint_types() -> None:
    """Version 1.4.2 asserts that a NumPy integer is among MuJoCo's joint types, which MuJoCo 4.2 denies.

    So the one module that does so is given those types as plain integers.
    """
    if "gymnasium_robotics" not in sys.modules:
        return
    import mujoco

    plain = SimpleNamespace(**{name: int(kind) for name, kind in mujoco.mjtJoint.__members__.items()})
    helpers = importlib.import_module("gymnasium_robotics.utils.mujoco_utils")
    vars(helpers)["mujoco"] = SimpleNamespace(**vars(mujoco) | {"mjtJoint": plain})
