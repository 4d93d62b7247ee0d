"""Our operators beside plain loops, on ten of ERL's 128-128 actors, with one thread."""

import copy
import random

import fastrand
import harness
import torch
from torch import Tensor, nn

from erl.evolution import Architecture, distillation_crossover, ssne_mutation
from erl.nets.actors import mlp

POPULATION, CHILDREN, STATES = 10, 4, 8000


def mutate_in_a_loop(actors: list[nn.Module]) -> None:
    """The same mutation, a weight at a time on the modules' own tensors."""
    for weight in (p.data for actor in actors for p in actor.parameters() if p.ndim == 2):
        if random.random() < 0.75:
            rows, columns = weight.shape
            for _ in range(fastrand.pcg32bounded(rows * columns // 10 + 1)):
                place, kind = (fastrand.pcg32bounded(rows), fastrand.pcg32bounded(columns)), random.random()
                old = float(weight[place])
                new = random.gauss(0, 1) if kind < 0.05 else random.gauss(old, (10 if kind < 0.1 else 0.1) * old)
                weight[place] = min(max(new, -1e6), 1e6)


def distil_in_a_loop(pairs: list[tuple[nn.Module, nn.Module]], states: Tensor, critic: nn.Module) -> None:
    """The same crossover, a child at a time, with the parents asked afresh for each batch."""
    for mother, father in pairs:
        child = copy.deepcopy(mother)
        adam = torch.optim.Adam(child.parameters(), 1e-3)
        for _ in range(12):
            for batch in states[torch.randperm(len(states))].split(128):
                with torch.no_grad():
                    actions = mother(batch), father(batch)
                    first, second = (critic(torch.cat([batch, action], dim=1)) for action in actions)
                action = child(batch)
                adam.zero_grad()
                ((action - torch.where(first >= second, *actions)).square().sum() + action.square().mean()).backward()
                adam.step()


def main() -> None:
    harness.pin(1)
    torch.set_num_threads(1)
    actors: list[nn.Module] = [
        nn.Sequential(mlp([17, 128, 128, 6], "tanh", True), nn.Tanh()) for _ in range(POPULATION)
    ]
    arch, rng = Architecture(actors[0]), torch.Generator().manual_seed(0)
    genomes, states = torch.stack([arch.flatten(actor) for actor in actors]), torch.randn(STATES, 17)
    critic, pairs = mlp([23, 400, 300, 1], "elu", True), list(zip(actors[:CHILDREN], actors[-CHILDREN:], strict=True))

    def distil() -> Tensor:
        parents = genomes[:CHILDREN], genomes[-CHILDREN:]
        return distillation_crossover(*parents, arch, states, lambda s, a: critic(torch.cat([s, a], dim=1)), rng=rng)

    crossover = {"erl": distil, "loop": lambda: distil_in_a_loop(pairs, states, critic)}
    seconds = {"distillation": harness.race(harness.timers(crossover), repeats=3)}
    mutation = {"erl": lambda: ssne_mutation(genomes, arch, rng=rng), "loop": lambda: mutate_in_a_loop(actors)}
    seconds["ssne_mutation"] = harness.race(harness.timers(mutation), repeats=21)
    harness.record(
        "operators", {name: {"seconds": own, "ratio": own["loop"] / own["erl"]} for name, own in seconds.items()}
    )


if __name__ == "__main__":
    main()
