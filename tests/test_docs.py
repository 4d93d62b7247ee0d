import importlib
import re
import runpy
import shlex
from pathlib import Path

import pytest

import erl
from erl.cli.arguments import Parser
from erl.cli.main import COMMANDS
from erl.config.layers import build_config
from erl.config.refusals import setting_names
from erl.config.study import load_study, plan_runs
from erl.runs.opening.parts import env_source
from erl.runs.trainer import train
from tests.cli.inline import inline
from tests.support import ROOT

BRIEF = {"steps": 600, "workers": 0, "exploration": {"warmup_steps": 200}, "rollout": {"round_steps": 200}}
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("results/*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("evolution", "extending", "python", "sparse", "from-sb3", "games")),
    ],
)
def test_the_python_on_a_page_runs(page, monkeypatch):
    monkeypatch.setattr("erl.runs.start.adoption._PASSES", 1)
    monkeypatch.setattr(erl, "train", lambda *env, **options: train(*env, **options | BRIEF))
    assert blocks(page, "python")
    for code in blocks(page, "python"):
        exec(code, {})


def test_the_curriculum_on_its_page_solves_the_corridor():
    Path("corridor.py").write_text(
        re.findall(r'title="corridor.py"\n(.*?)```', (ROOT / "docs/curricula.md").read_text(), re.DOTALL)[0]
    )
    exec(
        blocks("docs/curricula.md", "python")[0].replace("steps=", "workers=0, target_return=1, steps="),
        variables := {},
    )
    assert (variables["run"].summary["lesson"], variables["run"].summary["test_return"]) == (5, 1)


def test_the_memory_on_its_page_recalls_the_cue():
    exec(blocks("docs/senses.md", "python")[0].replace("steps=", "workers=0, steps="), variables := {})
    assert variables["run"].summary["test_return"] == variables["reward"] == 1


def test_the_controller_on_its_page_swings_the_pendulum_up():
    (code,) = re.findall(r'title="swing.py"\n(.*?)```', (ROOT / "docs/plants.md").read_text(), re.DOTALL)
    exec(code, variables := {})
    assert sum(erl.evaluate(variables["Swing"](), "Pendulum-v1")) / 10 > -250


@pytest.mark.usefixtures("inline_studies")
def test_the_tutorial_ends_with_a_trained_policy_a_report_and_a_model():
    """Only the install is left out, and the study has one seed."""
    warnings, variables = "", {}
    page = (ROOT / "docs/tutorial.md").read_text().replace("--steps 10k", "--steps 10k --num-seeds 1")
    for language, file, code in re.findall(r'```(\w+)(?: title="(.*?)")?\n(.*?)```', page, re.DOTALL)[1:]:
        if file:
            Path(file).write_text(code)
        elif language == "python":
            exec(code, variables)
        else:
            python, dash_m, package, *words = shlex.split(code)
            result = inline(*words, *["--workers", 0] * (words[0] == "run"))
            assert [python, dash_m, package] == ["python", "-m", "erl"] and result.returncode == 0, result.stderr
            warnings += result.stderr
    assert variables["run"].summary["generation"] > 0
    assert "warning" not in warnings and variables["run"].summary["success_rate"] >= 0.8
    assert variables["actions"][0, 0] < 0 < variables["actions"][0, 1]
    assert Path("puck.gif").stat().st_size
    assert "“learner.gamma=0.95” scores highest" in Path("discount/report.html").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_commands_can_be_pasted(page):
    text = page.read_text()
    assert not re.findall(rf"(?:`|^)erl (?:{'|'.join(COMMANDS)})\b.*", text, re.MULTILINE)
    for name, arguments in re.findall(r"^python -m erl[ .](\w+)(.*)", text, re.MULTILINE):
        parser = Parser(name, None)
        importlib.import_module(f"erl.cli.{name}").add_arguments(parser)
        parser.parse(shlex.split(arguments, comments=True))


def test_the_yaml_on_the_pages_is_valid(tmp_path):
    (tmp_path / "config.yaml").write_text(blocks("docs/settings.md", "yaml")[0])
    assert build_config("config.yaml").learner.critic_lr.at(150_000) == pytest.approx(5.5e-4)
    (tmp_path / "config.yaml").write_text(blocks("docs/environments.md", "yaml")[0])
    assert env_source(build_config("config.yaml")).open().spec.vector == 4 * 13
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
    assert seeds == set(range(min(seeds), max(seeds) + 1)) and max(seeds) < 100  # tuning uses those from 100 on


def test_the_api_page_is_current_and_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text()
    assert page == runpy.run_path(str(ROOT / "docs/api.py"))["page"]()
    assert all(f"### {name}\n" in page for name in erl.__all__)


def test_a_config_of_ml_agents_leads_to_the_page_whose_settings_exist():
    Path("theirs.yaml").write_text("torch_settings: {device: cpu}\nbehaviors:\n  Ball:\n    trainer_type: ppo\n")
    result = inline("run", "--env", "Pendulum-v1", "--config", "theirs.yaml")
    assert result.returncode == 2 and "theirs.yaml, line 2" in result.stderr
    page = re.search(r"docs/\S+\.md", result.stderr)[0]
    named = re.findall(r"`((?:actor|learner|replay|rollout|exploration|self_play)\.\w+)`", (ROOT / page).read_text())
    assert len(named) > 20 and set(named) <= set(setting_names())
    Path("ours.yaml").write_text(blocks(page, "yaml")[0])
    assert build_config("ours.yaml").learner.batch_steps == 10240
