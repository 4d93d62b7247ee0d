"""From an actor's raw outputs to actions. Tensors are [B, the agent's action]; a mask is true where allowed."""

from collections.abc import Callable

import torch
from torch import Tensor

from erl.specs import AgentSpec, EnvSpec, spans


def one_hot_best(logits: Tensor) -> Tensor:
    options = torch.arange(logits.shape[1], device=logits.device)
    return (logits.argmax(dim=1, keepdim=True) == options).to(logits.dtype)


def straight_through(logits: Tensor) -> Tensor:
    """One-hot at the maximum, with the softmax's gradient (Jang et al., 2017)."""
    soft = logits.softmax(dim=1)
    return one_hot_best(logits) + (soft - soft.detach())


def probabilities(logits: Tensor) -> Tensor:
    return logits.softmax(dim=1)


def to_action(
    raw: Tensor,
    agent: AgentSpec,
    mask: Tensor | None = None,
    noise: Tensor | None = None,
    pick: Callable[[Tensor], Tensor] = one_hot_best,
) -> Tensor:
    """Continuous values: clip(tanh(raw) + noise). Each branch: `pick` of its allowed, noisy logits."""
    continuous = raw[:, : agent.continuous].tanh()
    if noise is not None:
        continuous = (continuous + noise[:, : agent.continuous]).clamp(-1, 1)
    if not agent.branches:
        return continuous
    logits = raw if noise is None else raw + noise
    if mask is not None:
        logits = logits.masked_fill(~mask, -1e30)
    return torch.cat([continuous, *(pick(logits[:, span]) for span in spans(agent.branches, agent.continuous))], dim=1)


def team_actions(spec: EnvSpec, raw: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
    """`to_action` for each agent. Here the tensors are the whole team's."""
    pairs = zip(spec.agents, spec.action_columns, strict=True)
    return torch.cat([to_action(raw[:, own], agent, mask[:, own], noise[:, own]) for agent, own in pairs], dim=1)


def centre_branches(slope: Tensor, agent: AgentSpec) -> Tensor:
    """Remove each branch's mean from a critic's slope: only differences between options mean anything."""
    branches = [slope[:, span] for span in spans(agent.branches, agent.continuous)]
    return torch.cat([slope[:, : agent.continuous], *(b - b.mean(dim=1, keepdim=True) for b in branches)], dim=1)
