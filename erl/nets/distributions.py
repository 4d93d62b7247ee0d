"""Log probabilities and entropies of actions, as pure functions of tensors."""

import math

import torch
from torch import Tensor, nn

from erl.nets.team import TeamNetwork
from erl.numerics import FARTHEST_TAIL, LOG_ROOT_TWO_PI, LOG_STD_MIDDLE, LOG_STD_REACH
from erl.specs import AgentSpec, spans


def log_std_of(spread: Tensor) -> Tensor:
    """From the outputs of a deviation network."""
    return LOG_STD_MIDDLE + LOG_STD_REACH * spread.tanh()


def squashed_gaussian(mean: Tensor, spread: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A sample before tanh, and -log π of its tanh (Haarnoja et al., 2018). All are [B, continuous values]."""
    log_std = log_std_of(spread)
    sample = torch.addcmul(mean, log_std.exp(), noise)
    # log(1 - tanh² x) = 2 log 2 + 2 x - 2 softplus(2 x), and `beta=2` gives half of that softplus.
    half_log_slope = sample.sub(nn.functional.softplus(sample, beta=2), alpha=2)
    of_gaussian = log_std.addcmul(noise, noise, value=0.5)
    return sample, of_gaussian.add(half_log_slope, alpha=2) + (LOG_ROOT_TWO_PI + 2 * math.log(2))


def categorical_entropy(logits: Tensor, allowed: Tensor) -> Tensor:
    """[B], over the allowed options. Both are [B, options]."""
    log_probs = logits.masked_fill(~allowed, -1e30).log_softmax(dim=1)
    return -(log_probs.exp() * log_probs).sum(dim=1)


def clipped_gaussian(mean: Tensor, log_std: Tensor, action: Tensor) -> Tensor:
    """The log probability under clip(N(mean, std), -1, 1). A bound has all the mass beyond it (Fujita and Maeda, 2018).

    mean, action: [B, values]; log_std: [values].
    """
    z = (action - mean) / log_std.exp()
    inside = -0.5 * z.square() - log_std - LOG_ROOT_TWO_PI
    beyond = torch.special.log_ndtr(-(z * action).clamp(max=FARTHEST_TAIL))
    return torch.where(action.abs() < 1, inside, beyond).sum(dim=1)


def log_prob_and_entropy(
    raw: Tensor, log_std: Tensor, action: Tensor, mask: Tensor, agent: AgentSpec
) -> tuple[Tensor, Tensor]:
    """An action's log probability [B], and the entropy [B] before clipping. raw, action, mask: [B, action]."""
    values = slice(agent.continuous)
    log_prob = clipped_gaussian(raw[:, values].tanh(), log_std, action[:, values])
    entropy = (log_std + 0.5 + LOG_ROOT_TWO_PI).sum().expand(len(raw))
    for branch in spans(agent.branches, agent.continuous):
        allowed = mask[:, branch]
        log_probs = raw[:, branch].masked_fill(~allowed, -1e30).log_softmax(dim=1).masked_fill(~allowed, 0)
        log_prob = log_prob + (log_probs * action[:, branch]).sum(dim=1)
        entropy = entropy - (log_probs.exp() * log_probs).sum(dim=1)
    return log_prob, entropy


def team_log_probs(
    team: TeamNetwork, log_std: Tensor, features: Tensor, action: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    """`log_prob_and_entropy` of each agent: [B, N]. log_std: [all agents' continuous values]."""
    spec, results = team.spec, []
    std_columns = spans(agent.continuous for agent in spec.agents)
    for i, (agent, columns) in enumerate(zip(spec.agents, spec.action_columns, strict=True)):
        raw = team.actor(i)(features[:, team.blueprint.feature_columns[i]])
        results.append(log_prob_and_entropy(raw, log_std[std_columns[i]], action[:, columns], mask[:, columns], agent))
    log_probs, entropies = zip(*results, strict=True)
    return torch.stack(log_probs, dim=1), torch.stack(entropies, dim=1)
