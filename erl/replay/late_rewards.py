"""A reward that comes only at the time limit is spread over its episode, after IRCR (Gangwani et al., 2020).

A critic sees no clock, so it can't tell which step that is. Spread out, the reward says which states good episodes
have in common.
"""

from dataclasses import replace

from erl.episode import Episode

SHORTEST = 100
"""Steps. In a shorter episode, a goal may well be reached on the very last one."""


def spread(episode: Episode) -> Episode:
    """With the same return for each agent. Any other episode comes back as it is."""
    is_whole = episode.complete and episode.ended is None and episode.place is None
    if not is_whole or len(episode) < SHORTEST or episode.reward[:-1].any():
        return episode
    is_late = episode.acting.all(axis=0) & ~episode.terminated[-1]
    reward = episode.reward.copy()
    reward[:, is_late] = reward[-1, is_late] / len(episode)
    return replace(episode, reward=reward)
