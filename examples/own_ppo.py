"""PPO as your own on-policy learner, which also trains any cameras or memory. Usage: own_ppo.py [ENV [STEPS]]

It takes continuous actions, or one discrete choice with its mask.
"""

import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Normal

import erl


class PPO:
    batch_steps = 512

    def __init__(self, actor: nn.Module, seed: int, encoder: nn.Module, lr: float = 1e-3, clip: float = 0.2) -> None:
        value = nn.Sequential(nn.Linear(actor.in_features, 64), nn.Tanh(), nn.Linear(64, 1), nn.Flatten(0))
        self.nets = nn.ModuleDict({"actor": actor, "encoder": encoder, "value": value})
        self.nets.log_std = nn.Parameter(torch.full([actor.out_features], -0.7))
        self.adam = torch.optim.Adam(self.nets.parameters(), lr)
        self.clip = clip

    def sampling(self) -> dict[str, Any]:
        """Continuous actions get Gaussian noise, and a choice is drawn from the softmax of its logits."""
        return {"std": self.nets.log_std.exp(), "temperature": 1.0}

    def log_prob(self, states: Tensor, actions: Tensor, masks: Tensor) -> Tensor:
        outputs = self.nets.actor(states)
        if not self.nets.actor.continuous.any():
            return Categorical(logits=outputs.masked_fill(~masks, -1e9)).log_prob(actions.argmax(dim=1))
        normal = Normal(outputs, self.nets.log_std.exp())
        beyond_bound = torch.special.log_ndtr((outputs - actions) * actions / normal.stddev)  # actions are clipped
        return torch.where(actions.abs() < 1, normal.log_prob(actions), beyond_bound).sum(dim=1)

    def learn(self, rollout: Any) -> dict[str, float]:
        with torch.no_grad():
            old_log_probs = self.log_prob(rollout.states, rollout.actions, rollout.masks)
            values, next_values = self.nets.value(rollout.states), self.nets.value(rollout.next_states)
            advantages = rollout.rewards + rollout.discounts * next_values - values
            carried = 0.95 * rollout.discounts * ~rollout.ends
            for t in reversed(range(len(advantages) - 1)):
                advantages[t] += carried[t] * advantages[t + 1]
            returns = advantages + values
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

        for _ in range(5):
            for part in torch.randperm(len(returns)).split(128):
                states = self.nets.encoder([tensor[part] for tensor in rollout.observations])
                ratio = (self.log_prob(states, rollout.actions[part], rollout.masks[part]) - old_log_probs[part]).exp()
                clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
                actor_loss = -torch.minimum(ratio * advantages[part], clipped * advantages[part]).mean()
                critic_loss = (self.nets.value(states) - returns[part]).square().mean()
                self.adam.zero_grad()
                (actor_loss + 0.5 * critic_loss).backward()
                self.adam.step()
        return {"actor_loss": actor_loss.item(), "critic_loss": critic_loss.item()}

    def state_dict(self) -> dict[str, Any]:
        return {"nets": self.nets.state_dict(), "adam": self.adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.nets.load_state_dict(state["nets"])
        self.adam.load_state_dict(state["adam"])


if __name__ == "__main__":
    erl.testing.check_learner(PPO)
    env = sys.argv[1] if len(sys.argv) > 1 else "CartPole-v1"
    steps = sys.argv[2] if len(sys.argv) > 2 else "50k"
    run = erl.train(env, steps=steps, pop_size=0, learner={"method": PPO})
    print(f"test return: {run.summary['test_return']:.2f}")
