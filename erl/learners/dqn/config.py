from typing import ClassVar

from erl.learners.valued import ValuedConfig
from erl.settings import Fraction, Function, Positive, Ramp, Size, Widths


class DQNConfig(ValuedConfig):
    takes_priorities: ClassVar[bool] = True

    method: Function = "dqn"
    batch_size: Positive = 64
    """Transitions in each update. `auto` is 64, or `images.batch_size` for large images."""
    n_step: Positive = 3
    """Steps of reward before the target bootstraps."""
    lr: Ramp = Ramp.constant(5e-4)
    """Adam's rate."""
    epsilon: Ramp = Ramp(start=1.0, end=0.05, steps=20_000)
    """The chance that a choice is random, in the learner's own episodes."""
    double: bool = True
    """The trained network picks the next action, and the target network values it."""
    dueling: bool = True
    """The actor gives advantages, and a second network the state's value."""
    value_hidden: Widths = (64,)
    """Widths of that network's hidden layers."""
    target_period: Positive = 1
    """Updates between two moves of the targets."""
    tau: Fraction = 0.01
    """How far they move then. 1 is a hard update."""
    gradient_clip: Size = 10.0
    """The greatest norm of each network's gradient. 0 is no limit."""
