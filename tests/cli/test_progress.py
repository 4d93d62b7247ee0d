import time

from numba.core import event

from erl.runs.display.progress import Display


def test_compiling_counts_towards_neither_the_rate_nor_the_time_left(monkeypatch, capsys):
    now = 0.0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    monkeypatch.setattr(event, "timer", lambda: now)
    with Display(0, 3000) as display:
        with event.trigger_event("numba:compile"):
            now += 40
        now += 2
        display.show(1000, "")
    assert "500 steps/s  0:04 left" in capsys.readouterr().out
