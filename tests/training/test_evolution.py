import numpy as np
import pytest

import erl
from erl.config.layers import build_config, presets
from erl.replay import ranges
from tests.support import small, table, toy, train
from tests.toys.simple import Match

EVOLVING = {"evolution.step_share": 0.7}


@pytest.mark.parametrize("name", presets())
def test_every_preset_runs_on_the_numba_engine(name):
    pop_size = min(build_config(name).evolution.pop_size, 4)
    quicker = {"evolution.crossovers": []} if "pderl/" in name else {}
    run = train(
        "CartPole-v1" if name == "dqn" else Match,
        config=name,
        steps=900,
        set={"evolution.pop_size": pop_size} | quicker,
    )
    assert run.summary["engine"] == ("numba" if build_config(name).learner.enabled else None)
    assert (run.summary["generation"] > 0) == (pop_size > 0) and np.isfinite(run.summary["test_return"])


def test_a_tasks_file_changes_only_what_the_paper_does():
    base, hopper = build_config("pderl"), build_config("pderl/hopper")
    assert hopper.learner == base.learner and hopper.evolution.mutations == base.evolution.mutations
    assert (hopper.evolution.episodes, hopper.evolution.elite_fraction, hopper.evolution.inject_period) == (3, 0.2, 1)


def test_a_users_operators_reach_training_from_a_file():
    operators = {
        "evolution.mutations": [toy("modules.informed"), "ssne"],
        "evolution.crossovers": toy("modules.average"),
    }
    rows = table(train(Match, steps=3000, set=EVOLVING | operators | {"evolution.pop_size": 8}).path, "generations")
    for name in "informed", "ssne", "average":
        assert sum(int(row[f"tries/{name}"] or 0) for row in rows) > 0


def test_generations_record_what_evolution_did():
    run = train(Match, steps=3000, set=EVOLVING)
    rows = table(run.path, "generations")
    assert {row["injected"] for row in rows} <= {"elite", "selected", "dropped"}
    assert all(float(row["diversity"]) > 0 for row in rows)
    assert max(sum(int(v or 0) for k, v in row.items() if k.startswith("tries/")) for row in rows) == 2
    latest_champion = table(run.path, "champions")[-1]
    assert latest_champion["ancestry"] == " > ".join(run.summary["champion_ancestry"])
    assert latest_champion["source"] == run.summary["champion_source"]


def test_the_island_has_no_learner_ancestry():
    trainer = erl.Trainer(**small(Match, steps=3000, set=EVOLVING))
    trainer.run()
    coupling = trainer._run.training.populations[0].coupling
    roots = [coupling.ancestry(row)[0] for row in range(4)]
    assert roots[:2] == ["random weights"] * 2 and "learner" in roots[-1]


def test_an_evolver_of_the_users_own_is_run_from_the_start():
    class Counting(erl.evolution.SSNE):
        asked = 0

        def ask(self, context):
            Counting.asked += 1
            return super().ask(context)

    run = train(Match, evolution={"method": Counting})
    assert Counting.asked >= run.summary["generation"] >= 2


def test_an_evolvers_genomes_keep_their_meaning_as_the_scales_move():
    class Growing(Match):
        size = 1.0

        def observe(self):
            self.size *= 1.003
            return super().observe() * np.float32(self.size)

    met = set()
    with erl.Trainer(**small(Growing, steps=2200, set=EVOLVING)) as trainer:
        while trainer.steps < 300:
            trainer.round()
        first = trainer._run.training.network.normaliser.scale.copy()
        while not trainer.done:
            trainer.round()
            jobs = [
                request.job
                for _, request in trainer._run.training.loop.schedule.planned
                if request.counted_as == "island"
            ]
            met |= {job.players[0].normaliser.scale.tobytes() for job in jobs}
    assert len(met) == 1 and (trainer._run.training.network.normaliser.scale < first / 3).all()


def test_operators_see_the_states_that_a_parent_and_its_ancestors_met():
    trainer = erl.Trainer(**small(Match, config="ga", set={"evolution.memory": 25}))
    trainer.run()
    loop = trainer._run.training
    population = loop.populations[0]
    for member in population.evolver.members:
        if member.kind == "child":
            memory = population.coupling._lineage.records[member.id].memory
            assert sum(stop - start for start, stop in memory) == 25
            assert memory[0][0] < loop.replay.next_id - 25  # inherited
            states = population.coupling.states.draw([[memory]], 25, np.random.default_rng(0))[0]
            stored = np.concatenate([loop.replay.read(*span)["vector"] for span in memory])
            shift, scale = population.coupling.states.network.normaliser
            np.testing.assert_allclose(np.sort(states, 0), np.sort((stored - shift) * scale, 0), atol=1e-5)
    assert ranges.latest(ranges.of([(0, 10), (20, 23)]), 5).tolist() == [[8, 10], [20, 23]]


@pytest.mark.parametrize("pop_size", [1, 2, 5])
@pytest.mark.parametrize("config", ["default", "cem-rl", "ga"])
def test_any_population_size_trains(config, pop_size):
    assert train(Match, config=config, steps=800, pop_size=pop_size, set=EVOLVING).summary["generation"] > 1


class Telling(Match):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"behavior": [1, 2, 3, 4, 5]}


@pytest.mark.parametrize(
    ("descriptor", "width"), [("final", 2), ("mean", 2), ("actions", 64), ("auto", 5), (toy("modules.mean_action"), 2)]
)
def test_each_descriptor_fills_the_archive(descriptor, width):
    trainer = erl.Trainer(
        **small(Telling, config="ga", novelty=True, set={"novelty.descriptor": descriptor, "novelty.capacity": 30})
    )
    trainer.run()
    assert trainer._run.training.populations[0].behaviors.mix.archive._stored.shape == (30, width)


@pytest.mark.slow
def test_novelty_gets_out_of_the_maze_more_often_than_reward_alone():
    """Either can get out or stay in, and a processor's rounding decides a single seed, so this counts."""

    def escapes(novelty):
        options = {"config": "ga", "steps": 85_000, "novelty": novelty, "workers": 0, "target_return": 5}
        return sum(erl.train("erl/Maze-v0", seed=seed, **options).summary["test_return"] > 10 for seed in range(8))

    assert escapes(novelty=True) >= escapes(novelty=False) + 2


@pytest.mark.parametrize("engine", ["numba", "torch"])
def test_prioritized_replay_learns_and_really_updates_priorities(engine):
    settings = {"learner.engine": engine, "learner.gamma": 0, "replay.capacity": 777, "learner.updates_per_step": 0.2}
    trainer = erl.Trainer(**small(Match, steps=2000, per=True, pop_size=0, set=settings))
    assert trainer.run().summary["test_return"] > -1
    assert len(trainer._run.training.replay.priorities.leaves.unique()) > 300
