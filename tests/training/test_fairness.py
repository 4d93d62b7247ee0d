"""A fitness counts only for a whole player, on the seeds and against the opponents that its rivals met."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import erl
from erl.evolution import SSNE
from erl.nets.rescaling import in_scales
from erl.nets.team import TeamActors, TeamNetwork
from erl.play import Normaliser
from tests.support import blueprint_of, small, table, train
from tests.toys.simple import Match
from tests.toys.teams import Lists

EVOLVING = {"evolution.step_share": 0.7}


def unchanged(parents):
    return parents


def test_a_mutation_that_changes_nothing_earns_nothing():
    rows = table(train(Match, config="ga", set={"evolution.mutations": [unchanged]}).path, "generations")[1:]
    assert sum(int(row["compared/unchanged"]) for row in rows) > 10
    assert sum(int(row["successes/unchanged"]) for row in rows) == 0


def test_where_seeds_change_nothing_every_child_is_compared():
    ssne = SSNE(torch.nn.Linear(3, 2), pop_size=10, mutations=["gaussian"], crossovers=[])
    for _ in range(3):
        ssne.tell(-ssne.ask().norm(dim=1))
    assert ssne.report["compared/gaussian"] == ssne.report["tries/gaussian"] > 0


def test_the_island_starts_varied_whatever_the_run_starts_from():
    first = train(Match, steps=100, out="first")
    rows = table(train(Match, init_from=first.path, set=EVOLVING).path, "generations")
    assert float(rows[0]["diversity"]) > 0.1


def test_a_genome_whose_fitness_is_unknown_becomes_a_parent_and_never_an_elite():
    ssne = SSNE(torch.nn.Linear(3, 2), pop_size=5, mutations=["gaussian"], crossovers=[], mutation_rate=1)
    ssne.tell(ssne.ask().sum(dim=1))
    number = ssne.adopt(torch.ones(8), np.nan)
    ssne.ask()
    assert any(member.parents == (number,) for member in ssne.members)
    assert all(member.id != number for member in ssne.members)


def test_all_members_of_a_generation_meet_the_same_opponents(monkeypatch):
    monkeypatch.setattr("erl.training.league._FEWEST_STEPS", 100)
    settings = EVOLVING | {"evolution.pop_size": 10, "evolution.episodes": 2}
    met = []
    with erl.Trainer(**small(Lists, env_kwargs={"zero_sum": True}, steps=1500, set=settings)) as trainer:
        while not trainer.done:
            trainer.round()
            planned = trainer._run.training.loop.schedule.planned
            jobs = [request.job for _, request in planned if request.counted_as in ("population", "island")]
            met += [{job.match for job in jobs if job.seed == seed} for seed in {job.seed for job in jobs}]
    assert all(len(matches) == 1 for matches in met) and len(set.union(*met)) > 2


@pytest.mark.parametrize("actor", [{}, {"history": 3, "layer_norm": True}, {"hidden": ()}, {"linear_path": True}])
def test_a_genome_that_is_rewritten_for_other_scales_acts_as_before(actor):
    spaces = [(Box(-9, 9, (size,)), Box(-1, 1, (2,))) for size in (3, 4, 3, 2)]
    blueprint, rng = blueprint_of(*spaces, sides={"x": ["a3"], "y": ["a[012]"]}, **actor), np.random.default_rng(0)
    old, new = (Normaliser(*np.tile(rng.uniform(0.3, 2, (2, 7)), 2)[:, :12].astype("f")) for _ in range(2))
    network, seen = TeamNetwork(blueprint, seed=0), torch.randn(5, 12)
    network.genome.data += 0.1 * torch.randn_like(network.genome)  # a linear path starts at zero

    def outputs():
        memory = torch.zeros(5, network.memory_size)
        return TeamActors(network)(network.perceive(seen, torch.zeros(5, 0), memory)[0]).detach()

    network.normalise_with(old)
    before = outputs()
    for side, player in enumerate(network.players()):
        network.load(side, in_scales(player, blueprint, side, new))
    np.testing.assert_equal(network.normaliser, new)
    torch.testing.assert_close(outputs(), before)
