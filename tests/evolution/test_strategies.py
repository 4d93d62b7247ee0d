import cmaes
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

from erl import seeds
from erl.evolution import CMA, ES, SSNE, Architecture, Context, linear_mutation
from erl.evolution.config import EvolutionConfig
from erl.evolution.island import es_step
from erl.evolution.methods import build_evolver
from erl.evolution.pool import action_distances
from erl.nets.team import SideActor, TeamNetwork
from erl.testing import check_evolver
from tests.support import blueprint_of, table, train
from tests.toys.simple import Match


def zeros(size):
    module = nn.Linear(size, 1, bias=False)
    nn.init.zeros_(module.weight)
    return module


@pytest.mark.parametrize("method", [ES, CMA])
def test_a_strategy_keeps_the_evolvers_contract(method):
    check_evolver(method)


@pytest.mark.parametrize(("method", "size"), [(ES, 10), (CMA, 10), (CMA, 250)])
def test_a_strategy_finds_the_bottom_of_a_bowl(method, size):
    evolver, goal = method(zeros(size), pop_size=16, seed=1, sigma=0.3), torch.linspace(-1, 1, size)
    for _ in range(150 if size == 10 else 400):
        evolver.tell(-(evolver.ask() - goal).square().sum(dim=1))
    assert (evolver.best - goal).norm() < 0.15 * goal.norm()


def test_es_plays_mirrored_pairs_and_steps_up_a_slope():
    evolver, slope = ES(zeros(6), pop_size=41, seed=0), torch.tensor([1.0, -2, 0, 0, 3, 0])
    for _ in range(30):
        genomes = evolver.ask()
        torch.testing.assert_close((genomes[:20] + genomes[20:40]) / 2, genomes[40].expand(20, 6), atol=1e-3, rtol=1e-4)
        evolver.tell(genomes @ slope)
    assert torch.cosine_similarity(evolver.mean, slope, dim=0) > 0.9


@pytest.mark.parametrize(("fresh_best", "goes_back"), [(4, True), (6, False)])
def test_a_stalled_search_tries_a_fresh_start_and_keeps_the_better(fresh_best, goes_back):
    evolver = ES(zeros(4), pop_size=4, seed=0, patience=2, greedy=True)
    for best in 5, 3, 3:
        assert best == 5 or evolver.mean.any()
        evolver.ask()
        evolver.tell([best, 0, 1, 2])
    assert not evolver.mean.any()
    resumed = ES(zeros(4), pop_size=4, seed=0, patience=2, greedy=True)
    resumed.load_state_dict(evolver.state_dict())
    fresh = resumed.ask()
    resumed.tell([fresh_best, 0, 1, 2])
    assert resumed.mean.any() and torch.equal(resumed.mean, fresh[0]) != goes_back


@pytest.mark.parametrize("greedy", [False, True])
def test_a_greedy_search_moves_to_a_record_and_only_to_that(greedy):
    evolver, moved = ES(zeros(4), pop_size=8, seed=0, greedy=greedy), []
    for best in 5, 9, 7:
        genomes = evolver.ask()
        evolver.tell([0, 1, best, 2, 3, 0, 1, 2])
        moved.append(torch.equal(evolver.mean, genomes[2]))
    assert moved == [True, greedy, False]


def test_cma_follows_the_package_step_for_step():
    ours, theirs = CMA(zeros(5).double(), pop_size=8, seed=3, sigma=0.5), cmaes.CMA(np.zeros(5), 0.5, population_size=8)
    for generation in range(10):
        theirs.reseed_rng(seeds.derive(3, "vary", generation) % 2**32)
        samples = np.array([theirs.ask() for _ in range(8)])
        np.testing.assert_allclose(ours.ask(), samples)
        costs = np.square(samples - 1).sum(axis=1)
        theirs.tell(list(zip(samples, costs, strict=True)))
        ours.tell(-costs)


def test_pairing_by_distance_crosses_the_two_that_act_most_unlike():
    crossed = []

    def spy(mothers, fathers):
        crossed.append({float(mothers[0, 0]), float(fathers[0, 0])})
        return mothers

    weights = torch.tensor([[0.0], [-3], [4], [1], [0.5], [2]])
    options = {"mutations": [], "crossovers": [spy], "elite_fraction": 0.5, "tournament_size": 100}
    ssne = SSNE(zeros(1), 6, pairing="distance", initial=weights, **options)
    context = Context(states=torch.tensor([[1.0], [-1], [2]]))
    ssne.ask(context)
    ssne.tell([9, 8, 7, 0, 0, 0])
    ssne.ask(context)
    assert crossed == [{-3, 4}]
    distances = action_distances(weights[:2], [1, 2], Architecture(zeros(1)), context)
    assert distances[0, 1] == pytest.approx(9 * (1 + 1 + 4) / 3)


def test_a_linear_mutation_changes_the_linear_path_and_nothing_else():
    agents = (Box(-1, 1, (3,)), Box(-1, 1, (2,))), (Box(-1, 1, (4,)), Discrete(3))
    actor = SideActor(TeamNetwork(blueprint_of(*agents, linear_path=True), 0), 0)
    arch, parents = Architecture(actor), torch.stack([actor.fresh_genome(seed) for seed in range(4)])
    children = linear_mutation(parents, arch, rng=torch.Generator().manual_seed(0))
    assert torch.equal(children != parents, arch.mask("linear path", like=parents).bool().expand(4, -1))
    assert (children != parents).sum(dim=1).tolist() == [3 * 2 + 4 * 3] * 4


def test_an_actor_with_no_linear_path_gets_an_island_of_whole_actors():
    run = train(Match, set={"actor.linear_path": False, "evolution.step_share": 0.7})
    assert run.metrics["island_steps"][-1] > 0 and "tries/linear" not in table(run.path, "generations")[-1]


@pytest.mark.parametrize("method", [ES, CMA])
@pytest.mark.parametrize("fitness", ["flat", "endless slope", "bowl"])
def test_a_search_that_degenerates_starts_again(method, fitness):
    evolver = method(zeros(2), pop_size=6, seed=0)
    for _ in range(1500):
        genomes = evolver.ask()
        assert genomes.isfinite().all() and genomes.std(dim=0).max() > 0
        scores = {"flat": torch.zeros(6), "endless slope": genomes[:, 0], "bowl": -genomes.square().sum(dim=1)}
        evolver.tell(scores[fitness])


@pytest.mark.parametrize("preset", ["es", "cma"])
def test_a_strategys_preset_learns_with_no_learner(preset):
    run = train(Match, config=preset, steps=8000, set={"actor.hidden": [], "evolution.pop_size": 10})
    assert run.summary["updates"] == 0 and run.summary["test_return"] > -1


def test_the_islands_step_points_up_a_slope_that_no_one_mutation_does():
    mutations, slope = torch.randn(200, 8, generator=torch.Generator().manual_seed(0)), torch.arange(8.0)
    step = es_step(mutations, (mutations @ slope).numpy())
    assert torch.cosine_similarity(step, slope, dim=0) > 0.97 > torch.cosine_similarity(mutations, slope).max()
    assert step.norm() == pytest.approx(mutations.norm(dim=1).median())
    assert es_step(mutations, np.zeros(200)) is None


def test_one_of_the_islands_children_takes_the_step_that_the_last_ones_showed():
    run = train(Match, steps=3000, set={"evolution.step_share": 0.7, "evolution.pop_size": 10})
    tries = [int(row["tries/es_step"] or 0) for row in table(run.path, "generations")]
    assert tries[:2] == [0, 0] and max(tries) == 1 and np.mean(tries) > 0.7


@pytest.mark.parametrize(("learners_fitness", "its_children"), [(5.0, 2), (1.0, 0), (0.0, 0)])
def test_the_learners_line_has_places_only_while_it_leads_the_island(learners_fitness, its_children):
    actor = SideActor(TeamNetwork(blueprint_of(linear_path=True), 0), 0)
    evolver = build_evolver(EvolutionConfig(mutations=["gaussian"]), actor, 0, actor.fresh_genome(1).repeat(10, 1))
    evolver.inject(actor.fresh_genome(2))
    evolver.ask()
    (learner,) = (member.id for member in evolver.members if member.kind == "injected")
    evolver.tell([learners_fitness if member.id == learner else 1.0 for member in evolver.members])
    evolver.inject(actor.fresh_genome(3))
    assert len(evolver.ask()) == 10
    injected = {learner, *(member.id for member in evolver.members if member.kind == "injected")}
    assert sum(bool(injected & set(member.parents)) for member in evolver.members) == its_children
