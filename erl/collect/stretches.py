"""Play a fixed number of steps, on an env of its own, whose episode waits for the next job to go on with it."""

from collections import deque
from dataclasses import replace

import numpy as np

from erl.collect.runner import Runner
from erl.envs.interface import Step
from erl.play import Episode, Job, Place


class StretchRunner(Runner):
    """A job says where its episode stands. If the env is elsewhere, as after a resume, it is played up to there."""

    _paused: tuple[Place, Step] | None = None

    def _play_next(self, queue: deque[tuple[int, Job]], left: float) -> list[Episode]:
        index, job = queue.popleft()
        left, place, pieces = min(left, job.stretch), job.place, list[Episode]()
        while left > 0:
            own = replace(job, seed=job.seed + len(pieces))
            pieces.append(piece := self._play_piece(index, own, place or self._beginning(own.seed), left))
            place, left = None, left - piece.steps
        return pieces

    def _beginning(self, seed: int) -> Place:
        spec = self.env.spec
        return Place(seed, np.zeros((0, spec.action), np.float32), np.zeros(len(spec.agents)))

    def _play_piece(self, index: int, job: Job, place: Place, left: float) -> Episode:
        """Until the episode is over, or for `left` steps."""
        recorder = self._new_recorder(index, job, place.seed)
        step = self._go_to(place)
        until_cap = self.cap.steps - len(place.actions)
        while (action := recorder.observe(step, step.done or recorder.steps + 1 >= min(left, until_cap))) is not None:
            step = self._exchange(action)

        is_over = step.done or recorder.steps >= until_cap or recorder.fault is not None
        if recorder.steps >= until_cap and not step.done:
            self.cap.note_cut()
        piece = recorder.finish(complete=is_over and not len(place.actions))
        actions = np.concatenate([place.actions, piece.action])
        reached = Place(place.seed, actions, place.earned + piece.reward.sum(axis=0), is_over)
        self._paused = None if is_over else (reached, step)
        return replace(piece, place=reached)

    def _go_to(self, place: Place) -> Step:
        paused, self._paused = self._paused, None
        if paused is not None and paused[0].seed == place.seed and np.array_equal(paused[0].actions, place.actions):
            return paused[1]
        step = self._reset(place.seed)
        for action in place.actions:
            if step.done:  # an env that doesn't repeat from its seed may end sooner
                break
            step = self._exchange(action)
        return step
