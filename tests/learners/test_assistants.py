import threading
import time

import numpy as np
import pytest
import torch

from erl.engines import assistant
from erl.kernels.board import OPEN, new_board
from erl.learners import SAC
from erl.replay import Replay, ReplayConfig
from tests.support import blueprint_of, learner_of, random_episode, wait_for


@pytest.mark.parametrize("options", [{}, {"critics": 3}, {"precision": "bfloat16"}])
def test_a_second_thread_changes_no_bit(options, monkeypatch):
    monkeypatch.setattr(assistant, "_BUSY", 0)

    def trained(cores):
        monkeypatch.setattr(assistant, "usable_cores", lambda: cores)
        blueprint = blueprint_of()
        learner, replay = learner_of(blueprint, method=SAC, **options), Replay(blueprint.spec, ReplayConfig())
        replay.add([random_episode(blueprint.spec, 200, np.random.default_rng(0))], [True])
        learner.train(replay, 300, 1000)
        return torch.cat([weights.params for weights in learner.nets.weights.values()])

    assert torch.equal(trained(cores=1), trained(cores=2))


def test_a_second_thread_really_does_some_of_the_work(monkeypatch):
    monkeypatch.setattr(assistant, "_BUSY", 0)
    monkeypatch.setattr(assistant, "usable_cores", lambda: 2)
    blueprint = blueprint_of()
    learner, replay = learner_of(blueprint, method=SAC), Replay(blueprint.spec, ReplayConfig())
    replay.add([random_episode(blueprint.spec, 200, np.random.default_rng(0))], [True])
    learner.train(replay, 100, 1000)

    def another_thread_works():
        ours, everyones = time.thread_time(), time.process_time()
        learner.train(replay, 200, 1000)
        return time.process_time() - everyones > 1.2 * (time.thread_time() - ours)

    wait_for(another_thread_works)


def test_an_assistant_with_no_core_of_its_own_comes_ever_more_rarely(monkeypatch):
    monkeypatch.setattr(assistant, "usable_cores", lambda: 2)
    monkeypatch.setattr(assistant.time, "process_time", lambda: 0)
    helper, came = assistant.Assistant(new_board(0)), []
    for burst in range(40):
        with helper.helping(lambda burst=burst: came.append(burst)):
            pass
    assert came == [1, 3, 7, 15, 31]


def test_an_error_closes_the_board_and_leaves_no_thread(monkeypatch):
    monkeypatch.setattr(assistant, "usable_cores", lambda: 2)
    board, before = new_board(0), threading.active_count()
    helper = assistant.Assistant(board)

    def spin():
        while board[OPEN]:
            pass

    with helper.helping(spin):
        pass
    with pytest.raises(KeyboardInterrupt), helper.helping(spin):
        raise KeyboardInterrupt
    assert threading.active_count() == before
