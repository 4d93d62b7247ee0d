"""What a report says of runs whose results are made up, so that the right answer is known."""

import json
import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

import erl
from erl.reports import figures
from erl.reports.results import load_results
from tests.cli.inline import inline
from tests.support import toy


def made_up(returns_by_arm, folder="study"):
    """The learner scores 1 below the champion, and a run succeeds in a hundredth of its return."""
    for arm, returns in returns_by_arm.items():
        for seed, score in enumerate(returns):
            run = Path(folder, "runs", f"{arm} #%", f"seed{seed}")
            run.mkdir(parents=True)
            plan = {"env": "Toy-v0", "factors": {"arm": arm}, "seed": seed, "pop_size": 0, "steps": 1000}
            summary = {"status": "finished", "steps": 1000, "seconds": 6, "versions": {"erl": "9.9"}}
            (run / "plan.json").write_text(json.dumps(plan))
            if score is not None:
                (run / "summary.json").write_text(
                    json.dumps(summary | {"test_return": score, "success_rate": score / 100})
                )
                rows = [f"{steps},{score},{score - 1},{score / 100}\n" for steps in range(200, 1001, 200)]
                (run / "metrics.csv").write_text("steps,test_return,learner_return,success_rate\n" + "".join(rows))
    return folder


LOW, HIGH, NEAR = [1, 2, 3, 4, 5], [11, 12, 13, 14, 15], [10, 11, 12, 13, 16]


@pytest.mark.parametrize(
    ("returns", "conclusion"),
    [
        ({"a": LOW, "b": HIGH}, "In Toy-v0, “b” scores highest (13 against 3 for “a”) and clearly beats “a”."),
        ({"a": LOW, "b": HIGH, "c": NEAR}, "and clearly beats “a”, but not “c”."),
        ({"b": HIGH, "c": NEAR}, "but it doesn't clearly beat “c”."),
        ({"a": LOW[:3], "b": HIGH[:3]}, "but it takes 5 runs an arm to tell whether it beats “a”."),
        ({"a": [40, None]}, "is 40 in Toy-v0 (1 seed, with a success rate of 40%); 1 of 2 runs have finished."),
        ({"a": [None]}, "No run has finished yet."),
    ],
)
def test_the_conclusion_claims_only_what_the_seeds_show(returns, conclusion):
    assert erl.report(made_up(returns)).conclusion.endswith(conclusion)


def test_a_page_opens_with_its_conclusion_and_links_each_run():
    report = erl.report(made_up({"a": LOW, "b": HIGH}), out="elsewhere")
    page = (report.path / "report.html").read_text()
    order = [f"<body><h1>{report.conclusion}", "Command", "10 runs of 1,000 steps", "erl 9.9", "<td>13%</td>"]
    assert [page.index(text) for text in order] == sorted(page.index(text) for text in order)
    targets = {(report.path / unquote(link)).resolve() for link in re.findall(r'href="([^"#]*)"', page)}
    assert targets == {path.resolve() for path in Path("study").glob("runs/*/seed*")} and len(targets) == 10
    assert [row["success_rate"] for row in report.rows] == [score / 100 for score in LOW + HIGH]


@pytest.mark.parametrize("layout", [figures.PAGE, figures.PHONE])
def test_each_of_six_arms_has_a_panel_with_its_learner_beside_its_champion(layout):
    results = load_results([Path(made_up({f"arm{k}": [10 * k] * 2 for k in range(6)}))])
    panels = figures.learners_and_champions(results, layout).axes
    assert [axes.get_title() for axes in panels] == [f"arm{k}" for k in range(6)]
    for k, axes in enumerate(panels):
        np.testing.assert_equal([line.get_ydata() for line in axes.lines], [[10 * k] * 5, [10 * k - 1] * 5])


@pytest.mark.usefixtures("inline_studies")
def test_a_study_has_seeds_enough_for_a_verdict_and_records_its_commands():
    flags = ["--env", toy("simple.Match"), "--vary", "env_kwargs.length=1,30", "--steps", "30", "--out", "my study"]
    untrained = ["--set", "evolution.pop_size=0", "--set", "learner.updates_per_step=0", "--set", "test.episodes=3"]
    said = inline("ablate", *flags, *untrained).stdout
    assert "“env_kwargs.length=1” scores highest" in said and "clearly beats “env_kwargs.length=30”" in said
    erl.ablate("Pendulum-v1", seeds=[0], steps=5, set={"test.episodes": 1}, out="my study")
    written = Path("my study/report.md").read_text()
    assert "    python -m erl ablate --env " in written and " --steps 30 --out 'my study' " in written
    assert "    erl.ablate(envs='Pendulum-v1', seeds=[0], steps=5, " in written


@pytest.mark.usefixtures("inline_studies")
def test_a_studys_only_arm_is_named_by_what_was_asked_of_it():
    inline("ablate", "--env", toy("simple.Match"), "--pop-sizes", "0", "--seeds", "0", "--steps", "30", "--out", "one")
    assert [result.arm for result in load_results([Path("one")])] == ["default, pop_size=0"]


def test_a_verdict_allows_for_the_number_of_comparisons():
    many = {f"like a, {k}": LOW for k in range(8)}
    assert "and clearly beats" in erl.report(made_up({"a": LOW, "b": HIGH}, "two")).conclusion
    assert "doesn't clearly beat" in erl.report(made_up({"a": LOW, "b": HIGH} | many, "ten")).conclusion


def test_a_results_table_that_someone_has_added_to_is_never_overwritten():
    path = erl.report(made_up({"a": LOW})).path / "results.csv"
    path.write_text(edited := path.read_text().replace("\n", ",note\n"))
    with pytest.raises(erl.ErlError, match=r"results\.csv has been edited since erl wrote it"):
        erl.report("study")
    assert path.read_text() == edited


@pytest.mark.usefixtures("inline_studies")
def test_a_study_in_which_nothing_evolved_says_so():
    settings = {"exploration.warmup_steps": 100, "test.episodes": 1, "learner.updates_per_step": 0.01}
    report = erl.ablate("Pendulum-v1", pop_sizes=[0, 20], seeds=[0], steps=600, set=settings, out="study")
    assert "generation" in report.conclusion and [row["generations"] for row in report.rows] == [0, 0]


def test_a_report_says_what_evolution_did_over_all_seeds_and_what_to_compare_with():
    header = "steps,side,injected,reward_weight,compared/critic_guided size=0.1,successes/critic_guided size=0.1,"
    header += "tries/linear,compared/linear,successes/linear\n"
    for seed, run in enumerate(sorted(Path(made_up({"a": [1, 2]})).glob("runs/*/seed*"))):
        (run / "generations.csv").write_text(f"{header}200,all,elite,1,2,1,9,4,1\n400,all,dropped,0.9,2,2,9,4,0\n")
        said = {"champion_source": ["learner", "island"][seed], "random_return": -seed, "flat_since": 400}
        (run / "summary.json").write_text(json.dumps(json.loads((run / "summary.json").read_text()) | said))
    folder = erl.report("study").path
    assert "| Toy-v0 | a | 2 of 4 | 6 of 8 | 2 of 16 | 2 of 4 | 1 of 2 |" in (folder / "report.md").read_text()
    assert "| Toy-v0 | -0.5 | - |" in (folder / "report.md").read_text()
    assert "flat since step 400" in (folder / "report.html").read_text()
