import numpy as np
import pytest

import erl
from tests.support import train


def test_predict_takes_its_observation_under_stable_baselines_name_too():
    policy, seen = train("Pendulum-v1", steps=100).policy, np.ones(3, np.float32)
    expected = policy.predict(seen)
    np.testing.assert_equal([policy.predict(observation=seen), policy.predict(observations=seen)], [expected] * 2)
    for given in {}, {"observation": seen, "observations": seen}:
        with pytest.raises(erl.ErlError, match="one observation"):
            policy.predict(**given)
