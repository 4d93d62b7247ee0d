import threading
import time
from contextlib import closing

import numpy as np
import pytest
import torch

from erl.kernels.board import OPEN, new_board
from erl.learners import SAC, assistants
from erl.learners.td3.reference import TD3
from erl.replay import Replay, ReplayConfig
from erl.system.machine import busy_workers
from erl.workers import ProcessPool
from tests.support import blueprint_of, learner_of, random_episode, wait_for


def trained(monkeypatch, cores, updates, prioritized=False, method=SAC, **options):
    monkeypatch.setattr(assistants, "_BUSY", 0)
    monkeypatch.setattr(assistants, "usable_cores", lambda: cores)
    blueprint = blueprint_of()
    learner = learner_of(blueprint, method=method, **options)
    replay = Replay(blueprint.spec, ReplayConfig(prioritized=prioritized))
    replay.add([random_episode(blueprint.spec, 200, np.random.default_rng(0))], [True])
    learner.train(replay, updates, 1000)
    return learner, replay


@pytest.mark.parametrize(
    ("cores", "options"),
    [
        (2, {}),
        (2, {"critics": 1, "prioritized": True, "gradient_clip": 0.1}),
        (2, {"precision": "bfloat16"}),
        (4, {"shard_size": 32}),
        (2, {"method": TD3, "normalise_gradient": False, "batch_size": 100, "prioritized": True}),
    ],
)
def test_more_threads_change_no_bit(cores, options, monkeypatch):
    alone, _ = trained(monkeypatch, 1, 110, **options)
    together, _ = trained(monkeypatch, cores, 110, **options)
    torch.testing.assert_close(together.nets.tensors(), alone.nets.tensors(), rtol=0, atol=0)


def test_a_second_thread_does_shards_of_its_own(monkeypatch):
    learner, replay = trained(monkeypatch, 2, 50)
    its_batch = learner.engine._scratches[1].batch
    assert not its_batch.features.any()
    wait_for(lambda: learner.train(replay, 50, 1000) and its_batch.features.any())


def test_an_assistant_waits_until_the_workers_leave_it_a_core(monkeypatch):
    monkeypatch.setattr(assistants, "usable_cores", lambda: 3)
    monkeypatch.setattr(assistants, "busy_workers", lambda: busy)
    helpers, came, busy = assistants.Assistants(new_board(0)), [], 1
    with helpers.helping([]):
        pass
    with helpers.helping([lambda k=k: came.append(k) for k in range(3)]):
        wait_for(lambda: came)
        assert came == [0]
        busy = 0
        wait_for(lambda: len(came) > 1)
    assert came == [0, 1]


def test_a_pools_workers_count_as_busy_while_they_have_calls():
    class Sleeper:
        progress = 0

        def sleep(self):
            time.sleep(0.05)

        def close(self):
            pass

    with closing(ProcessPool(lambda _: Sleeper(), 1)) as pool:
        assert busy_workers() == 0
        tasks = [pool.submit("sleep") for _ in range(3)]
        assert busy_workers() == 1
        tasks[-1].result()
        wait_for(lambda: busy_workers() == 0)


def test_an_assistant_whose_core_is_taken_comes_ever_more_rarely(monkeypatch):
    monkeypatch.setattr(assistants, "usable_cores", lambda: 2)
    monkeypatch.setattr(assistants.time, "thread_time", lambda: 0)
    helpers, came = assistants.Assistants(new_board(0)), []
    for burst in range(40):
        with helpers.helping([lambda burst=burst: came.append(burst)]):
            pass
    assert came == [1, 3, 7, 15, 31]


def test_an_error_closes_the_board_and_leaves_no_thread(monkeypatch):
    monkeypatch.setattr(assistants, "usable_cores", lambda: 2)
    board, before = new_board(0), threading.active_count()
    helpers = assistants.Assistants(board)

    def spin():
        while board[OPEN]:
            pass

    with helpers.helping([spin]):
        pass
    with pytest.raises(KeyboardInterrupt), helpers.helping([spin]):
        raise KeyboardInterrupt
    assert threading.active_count() == before
