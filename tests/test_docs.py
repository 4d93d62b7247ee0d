import re
import runpy

import pytest

import erl
from erl.config.layers import build_config
from erl.experiments.study import load_study, plan_runs
from erl.runs.trainer import train
from tests.support import ROOT

BRIEF = {"steps": 600, "workers": 0, "exploration": {"warmup_steps": 200}, "rollout": {"round_steps": 200}}
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "results/README.md"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/algorithms.md", "docs/extending.md"])
def test_the_python_on_a_page_runs(page, monkeypatch):
    monkeypatch.setattr(erl, "train", lambda *env, **options: train(*env, **options | BRIEF))
    assert blocks(page, "python")
    for code in blocks(page, "python"):
        exec(code, {})


def test_the_yaml_on_the_pages_is_valid(tmp_path):
    (tmp_path / "config.yaml").write_text(blocks("docs/settings.md", "yaml")[0])
    assert build_config("config.yaml").learner.critic_lr.at(150_000) == pytest.approx(5.5e-4)
    (tmp_path / "study.yaml").write_text(blocks("docs/studies.md", "yaml")[0])
    assert len(plan_runs(*load_study("study.yaml", {}), {})) == 160


def test_the_example_evolves_its_own_module(capsys):
    runpy.run_path(str(ROOT / "examples/evolve_module.py"))
    before, after = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert after < before / 3


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r'(?:\]\(|src=")(?!http)([^)"#]*)#?([^)"]*)', page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/studies/*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_study_is_found_by_name_and_valid(path):
    seeds = {plan.config.seed for plan in plan_runs(*load_study(path.stem, {}), {})}
    assert seeds == ({0} if path.stem == "published-erl" else {0, 1, 2})
