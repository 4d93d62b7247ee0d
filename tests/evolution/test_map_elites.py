import numpy as np
import pytest
import scipy.cluster.vq
import torch
from safetensors.numpy import load_file
from scipy.stats import binned_statistic_dd

import erl
from erl.evolution import Context, MapElites, archive
from tests.support import train
from tests.toys.simple import Match

SQUARE = [[-1, 1], [-1, 1]]


def search(generations, noise=0.0, dimensions=2, **options):
    """A genome's behaviour is its first weights, and its true fitness falls with the size of the others."""
    torch.manual_seed(0)
    evolver, rng = MapElites(torch.nn.Linear(7, 1), pop_size=40, sigma=0.2, **options), np.random.default_rng(0)
    told = []
    for _ in range(generations):
        genomes = evolver.ask().numpy().astype(float)
        fitness = true_fitness(genomes) + noise * rng.normal(size=len(genomes))
        evolver.tell(fitness, behaviors=genomes[:, :dimensions])
        told += [(value, *genome[:dimensions]) for value, genome in zip(fitness, genomes, strict=True)]
    return evolver, np.array(told)


def true_fitness(genomes):
    return 10 - np.square(genomes[..., 4:]).sum(axis=-1)


def test_without_noise_each_cell_holds_the_best_that_ever_fell_in_it():
    evolver, told = search(60, cells=25, bounds=SQUARE, floor=0)
    best = binned_statistic_dd(told[:, 1:].clip(-1, 1), told[:, 0], "max", 5, SQUARE).statistic
    assert sorted(elite.fitness for elite in evolver.archive.elites) == sorted(best[np.isfinite(best)])
    assert evolver.report["coverage"] == 1 and evolver.report["qd_score"] == pytest.approx(np.nansum(best))
    assert np.abs(evolver.nearest([0.8, -0.8])[:2].numpy() - [0.8, -0.8]).max() < 0.4


def test_noise_inflates_the_elites_less_than_keeping_the_luckiest_would():
    evolver, told = search(300, noise=1.0, cells=25, bounds=SQUARE)
    luckiest = binned_statistic_dd(told[:, 1:].clip(-1, 1), told[:, 0], "max", 5, SQUARE).statistic
    inflation = np.mean([elite.fitness - true_fitness(elite.genome) for elite in evolver.archive.elites])
    assert inflation < 0.6 * (np.nanmean(luckiest) - 10)


def test_bounds_grow_to_hold_what_is_seen_and_four_numbers_get_centroids():
    evolver, told = search(30, dimensions=4, cells=50)
    low, high = evolver.archive.cells.bounds
    assert (low <= told[:, 1:].min(axis=0)).all() and (told[:, 1:].max(axis=0) <= high).all()
    assert evolver.archive.cells.count == 50 and len(evolver.archive) > 25


def test_about_half_of_the_children_climb_a_critic():
    evolver, _ = search(5, bounds=SQUARE)
    genomes = evolver.ask(Context(improve=lambda mothers, steps: mothers + 100))
    climbed = [member.operators == ("gradient",) for member in evolver.members]
    assert climbed == (genomes > 50).all(dim=1).tolist() and 10 < sum(climbed) < 30


@pytest.mark.parametrize(
    ("behaviors", "message"),
    [(None, "behavio"), (np.zeros((40, 3)), "3 numbers")],
)
def test_a_wrong_behaviour_is_refused_and_the_generation_can_be_told_again(behaviors, message):
    evolver, _ = search(2)
    evolver.ask()
    with pytest.raises(erl.ErlError, match=message):
        evolver.tell(np.zeros(40), behaviors=behaviors)
    evolver.tell(np.zeros(40), behaviors=np.zeros((40, 2)))
    assert evolver.generation == 3


class Plane(Match):
    """Says where its actions have led, and on one episode something far off."""

    def __init__(self, wild=0.0):
        super().__init__(length=3)
        self.wild, self.episodes = wild, 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"behavior": action + (self.wild if self.episodes == 500 else 0)}


def test_one_wild_behaviour_costs_the_archive_that_episode_and_no_more():
    def elites(wild):
        settings = {"learner.enabled": False, "evolution.options": {"cells": 50}, "evolution.pop_size": 20}
        run = train(Plane, config="map-elites", steps=2400, env_kwargs={"wild": wild}, set=settings)
        return len(load_file(run.path / "archive.safetensors")["fitness"])

    assert min(elites(1000), elites(np.nan)) >= 0.8 * elites(0) > 10


def test_centroids_never_take_all_distances_at_once(monkeypatch):
    sizes, vq = [], scipy.cluster.vq.vq
    monkeypatch.setattr(archive, "_DISTANCES_AT_ONCE", 10_000)
    monkeypatch.setattr(scipy.cluster.vq, "vq", lambda some, cells, **_: sizes.append(len(some)) or vq(some, cells))
    archive.Cells(np.array([[0] * 5, [1] * 5]), count=100, seed=0)
    assert 0 < max(sizes) * 100 <= 10_000
