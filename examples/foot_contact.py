"""A gait for each way of using the feet. Usage: foot_contact.py [STEPS]

The behaviour is the share of an episode's steps in which each of a Walker2d's feet touches the ground.
"""

import sys
from typing import Any

import gymnasium
import numpy as np

import erl


class FootContact(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, feet: tuple[str, ...] = ("foot_geom", "foot_left_geom")) -> None:
        super().__init__(env)
        self.feet = [env.unwrapped.model.geom(name).id for name in feet]

    def reset(self, **options: Any) -> tuple:
        self.touches, self.steps = np.zeros(len(self.feet)), 0
        return super().reset(**options)

    def step(self, action: np.ndarray) -> tuple:
        *outcome, info = super().step(action)
        touching = self.unwrapped.data.contact.geom.ravel().tolist()  # a walker touches nothing but the floor
        self.touches += [foot in touching for foot in self.feet]
        self.steps += 1
        return *outcome, info | {"behavior": self.touches / self.steps}


if __name__ == "__main__":
    run = erl.train(
        "Walker2d-v5",
        config="map-elites",
        wrappers=[f"{__file__}:FootContact"],
        evolution={"options": {"bounds": [[0, 1], [0, 1]], "floor": 0}},
        steps=int(sys.argv[1]) if len(sys.argv) > 1 else 500_000,
        progress=True,
    )
    print(f"{run.summary['coverage']:.0%} of the cells are filled: see {run.path / 'archive.png'}")
    hopping = run.elite([0.0, 0.5])  # as little as it can on the first foot
    print(erl.evaluate(hopping, "Walker2d-v5", episodes=3))
