import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from erl.errors import ErlError
from erl.evolution import CEM, SSNE, Context
from tests.support import toy
from tests.toys import modules

every_evolver = pytest.mark.parametrize("evolver", [SSNE, CEM])


def actor():
    torch.manual_seed(0)
    return nn.Linear(3, 2)


def closeness(genomes):
    return -(genomes - 0.2).square().sum(dim=-1)


def evolve(evolver, generations, context=None):
    for _ in range(generations):
        evolver.tell(closeness(evolver.ask(context)))
    return evolver


@every_evolver
@pytest.mark.parametrize("pop_size", [7, 20])
def test_an_evolver_climbs_with_no_env_and_no_critic(evolver, pop_size):
    assert closeness(evolve(evolver(actor(), pop_size), 150).best) > 0.05 * closeness(evolver(actor()).best)


@pytest.mark.parametrize("pop_size", [1, 2, 3])
def test_a_tiny_population_climbs_and_never_loses_its_best(pop_size):
    ssne = SSNE(actor(), pop_size)
    history = [float(closeness(evolve(ssne, 1).best)) for _ in range(300)]
    assert history == sorted(history) and history[-1] > 0.2 * history[0]


@every_evolver
def test_ask_repeats_until_tell_and_hands_out_copies(evolver):
    search = evolver(actor())
    first = search.ask()
    search.ask().zero_()
    search.inject(torch.ones(8))
    assert torch.equal(search.ask(), first)
    search.tell(range(10))
    assert torch.equal(search.best, first[9]) and (search.ask() == 1).all(dim=1).sum() == 1


@every_evolver
@given(st.lists(st.floats() | st.sampled_from([0.0, -1e308, 1e308]), min_size=1, max_size=12))
def test_any_fitness_works_and_nan_ranks_last(evolver, fitness):
    search = evolver(actor(), len(fitness))
    for _ in range(3):
        genomes = search.ask()
        assert genomes.shape == (len(fitness), 8) and genomes.isfinite().all()
        search.tell(fitness)
        if len(fitness) > 1 and (valid := [value for value in fitness if not math.isnan(value)]):
            assert torch.equal(search.best, genomes[fitness.index(max(valid))])


@every_evolver
def test_misuse_is_explained(evolver):
    search = evolver(actor())
    with pytest.raises(ErlError, match="ask"):
        search.tell([0] * 10)
    search.ask()
    with pytest.raises(ErlError, match="9 fitness values for 10 genomes"):
        search.tell([0] * 9)
    with pytest.raises(ErlError, match="finite"):
        search.inject(torch.full((8,), math.nan))


@every_evolver
def test_an_injection_that_waits_is_part_of_the_saved_state(evolver):
    original, restored = evolve(evolver(actor()), 5), evolver(actor())
    original.inject(torch.ones(8))
    restored.load_state_dict(original.state_dict())
    assert torch.equal(original.ask(), restored.ask())


def test_injections_never_take_an_elites_place():
    ssne = SSNE(actor(), 5, elite_fraction=0.4)
    genomes = ssne.ask()
    ssne.tell([0, 4, 1, 3, 2])
    for k in range(4):
        ssne.inject(torch.full((8,), float(k)))
    assert torch.equal(ssne.ask(), torch.cat([genomes[[1, 3]], torch.arange(3.0)[:, None].expand(3, 8)]))
    ssne.tell([0] * 5)
    assert (ssne.ask()[-1] == 3).all()


@pytest.mark.parametrize(("fitness", "fate"), [(100, "elite"), (math.nan, "dropped"), (7.5, "selected")])
def test_the_injected_actors_fate_is_reported(fitness, fate):
    ssne = SSNE(actor(), elite_fraction=0.1)
    ssne.inject(torch.ones(8))
    ssne.ask()
    ssne.tell([*range(9), fitness])
    assert ssne.report["injected"] == fate


def test_no_actor_is_crossed_with_itself():
    def strict(mothers, fathers):
        assert not (mothers == fathers).all(dim=1).any()
        return (mothers + fathers) / 2

    ssne = evolve(SSNE(actor(), 6, mutations=[modules.nudge], crossovers=[strict], mutation_rate=1), 30)
    assert ssne.report["tries/strict"] > 0


def test_a_users_operators_get_what_they_ask_for():
    ssne = SSNE(actor(), mutations=[toy("modules.informed")], crossovers=[modules.average])
    evolve(ssne, 3, Context(torch.randn(20, 3), lambda states, actions: actions[:, 0]))
    assert ssne.report["tries/informed"] > 0
    with pytest.raises(ErlError, match="informed needs states"):
        ssne.ask()
    with pytest.raises(ErlError, match="Did you mean proximal"):
        SSNE(actor(), mutations=["proximl"])
    with pytest.raises(ErlError, match="sgima"):
        SSNE(actor(), mutations=[{"name": "gaussian", "sgima": 1}])


def test_an_operator_that_pays_is_chosen_more_often():
    def good(parents):
        return parents + 0.01 * (0.2 - parents)

    def bad(parents):
        return parents + 1

    report = evolve(SSNE(actor(), 400, mutations=[good, bad], crossovers=[], mutation_rate=1), 4).report
    assert report["tries/good"] / 320 == pytest.approx(0.7, abs=0.06)
    assert (report["successes/good"], report["successes/bad"]) == (report["tries/good"], 0)


def test_cem_refits_to_its_best_half_with_log_rank_weights():
    cem = CEM(actor(), 4)
    mean, genomes = cem.mean.clone(), cem.ask()
    torch.testing.assert_close(genomes[:2] + genomes[2:], 2 * mean.expand(2, 8))
    cem.tell([1, 3, 0, 2])
    weights = torch.tensor(np.log([3, 1.5]) / np.log(4.5)).float()
    torch.testing.assert_close(cem.mean, weights @ genomes[[1, 3]])
    torch.testing.assert_close(cem.variance, weights @ (genomes[[1, 3]] - mean) ** 2 + 0.95e-3 + 0.05e-5)
    assert (cem.ask(Context(improve=torch.zeros_like)) == 0).all(dim=1).tolist() == [True, True, False, False]
