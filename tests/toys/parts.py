"""A user's own evolver and learner, written in a hurry: global generators, and no more state than seems needed."""

import numpy as np
import torch


class Climber:
    def __init__(self, actor, pop_size, seed, sigma=0.1):
        self.best = torch.nn.utils.parameters_to_vector(actor.parameters()).detach()
        self.pop_size, self.sigma, self.guest = pop_size, sigma, None

    def ask(self, context):
        sizes = torch.tensor(np.random.uniform(0, self.sigma, (self.pop_size, 1))).float()  # noqa: NPY002
        self.genomes = self.best + sizes * torch.randn(self.pop_size, len(self.best))
        if self.guest is not None:
            self.genomes[-1], self.guest = self.guest, None
        return self.genomes

    def tell(self, fitness):
        self.best = self.genomes[fitness.argmax()]

    def inject(self, genome):
        self.guest = genome


class SavedClimber(Climber):
    def state_dict(self):
        return {"best": self.best}

    def load_state_dict(self, state):
        self.best = state["best"]


class Imitator:
    """Copies the actions that paid more than most."""

    def __init__(self, actor, seed, lr=0.01):
        self.actor, self.adam = actor, torch.optim.Adam(actor.parameters(), lr)

    def update(self, replay, count):
        for _ in range(-(-count // 10)):
            batch = replay.sample(128)
            good = batch.rewards > batch.rewards.mean() + 0.01 * torch.randn(())
            loss = (good[:, None] * (self.actor(batch.states) - batch.actions).square()).mean()
            self.adam.zero_grad()
            loss.backward()
            self.adam.step()
        return {"imitation_loss": loss}


class SavedImitator(Imitator):
    def state_dict(self):
        return self.adam.state_dict()

    def load_state_dict(self, state):
        self.adam.load_state_dict(state)
