"""An evolution strategy as your own evolver. Usage: own_evolver.py [ENV [STEPS]]"""

import sys

import torch
from torch import Tensor, nn

import erl
from erl.evolution import Context


class RankES:
    """Samples around a mean, and moves it towards the samples that rank high (after Salimans et al., 2017)."""

    def __init__(self, actor: nn.Module, pop_size: int, seed: int, sigma: float = 0.05, rate: float = 0.5) -> None:
        self.mean = nn.utils.parameters_to_vector(p for p in actor.parameters() if p.requires_grad).detach()  # [D]
        self.pop_size = pop_size
        self.sigma = sigma
        self.rate = rate
        self.rng = torch.Generator().manual_seed(seed)
        self.injected: Tensor | None = None

    def ask(self, context: Context) -> Tensor:
        noise = torch.randn(self.pop_size, len(self.mean), generator=self.rng).to(self.mean)
        self.genomes = self.mean + self.sigma * noise  # [P, D]
        if self.injected is not None:
            self.genomes[-1], self.injected = self.injected, None
        return self.genomes

    def tell(self, fitness: Tensor) -> None:
        ranks = fitness.argsort().argsort()  # [P]: 0 for the worst
        weights = (8 * ranks / self.pop_size).softmax(dim=0)
        self.mean = self.mean.lerp(weights @ self.genomes, self.rate)

    def inject(self, genome: Tensor) -> None:
        self.injected = genome

    def state_dict(self) -> dict[str, Tensor]:
        return {"mean": self.mean, "rng": self.rng.get_state()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.mean = state["mean"].to(self.mean)
        self.rng.set_state(state["rng"])


if __name__ == "__main__":
    erl.testing.check_evolver(RankES)
    env = sys.argv[1] if len(sys.argv) > 1 else "InvertedPendulum-v5"
    steps = sys.argv[2] if len(sys.argv) > 2 else "50k"
    run = erl.train(env, config="ga", steps=steps, evolution={"method": RankES, "options": {"sigma": 0.1}})
    print(f"test return: {run.summary['test_return']:.2f}")
