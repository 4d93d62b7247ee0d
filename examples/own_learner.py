"""DDPG as your own learner. Usage: own_learner.py [ENV [STEPS]]"""

import copy
import sys
from typing import Any

import torch
from torch import Tensor, nn

import erl


class DDPG:
    def __init__(self, actor: nn.Module, seed: int, lr: float = 1e-3, tau: float = 0.01) -> None:
        inputs = actor.in_features + actor.out_features
        q = nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
        self.nets = nn.ModuleDict({"actor": actor, "q": q})
        self.targets = copy.deepcopy(self.nets).requires_grad_(False)
        self.adam = torch.optim.Adam(self.nets.parameters(), lr)
        self.tau = tau

    def critic(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.nets.q(torch.cat([states, actions], dim=1)).squeeze(1)  # [B]

    def update(self, replay: Any, count: int) -> dict[str, float]:
        for _ in range(count):
            batch = replay.sample(128)
            next_actions = self.targets.actor(batch.next_states)
            next_values = self.targets.q(torch.cat([batch.next_states, next_actions], dim=1)).squeeze(1)
            targets = batch.rewards + batch.discounts * next_values
            critic_loss = (self.critic(batch.states, batch.actions) - targets).square().mean()
            actor_loss = -self.critic(batch.states, self.nets.actor(batch.states)).mean()
            self.adam.zero_grad()
            critic_loss.backward()
            actor_loss.backward(inputs=list(self.nets.actor.parameters()))
            self.adam.step()
            for target, weights in zip(self.targets.parameters(), self.nets.parameters(), strict=True):
                target.lerp_(weights.detach(), self.tau)
        return {"critic_loss": critic_loss.item(), "actor_loss": actor_loss.item()}

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in ("nets", "targets", "adam")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in state.items():
            getattr(self, name).load_state_dict(part)


if __name__ == "__main__":
    erl.testing.check_learner(DDPG)
    env = sys.argv[1] if len(sys.argv) > 1 else "Pendulum-v1"
    steps = sys.argv[2] if len(sys.argv) > 2 else "30k"
    run = erl.train(env, steps=steps, learner={"method": DDPG, "options": {"lr": 1e-3}})
    print(f"test return: {run.summary['test_return']:.2f}")
