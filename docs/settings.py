"""Write settings.md from the config's classes."""

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from erl.config.schema import Config
from erl.evolution.config import NoveltyConfig
from erl.learners.config import LearnerConfig
from erl.learners.methods import METHODS
from erl.settings import Settings

INTRODUCTION = """
## Config files

A config is built in layers: these defaults, then `--config` (a preset or a file, after whatever it `extends`), then
`--set KEY=VALUE`, then the other flags.

```yaml
extends: td3
env: Hopper-v5
steps: 300k
learner:
  gamma: 0.995
  critic_lr: {start: 1e-3, end: 1e-4, steps: 300k}  # a ramp; a plain number is a constant
```

- A file is YAML or JSON, in UTF-8 or UTF-16. Numbers may be written `1e6`, `1_000_000` or `1M`, quoted or not.
- Paths in a file are taken from its own folder, or failing that from the working directory.
- The limits are 1 MB, 32 levels of nesting, and 50,000 values once aliases are expanded.
- `learner.actor_lr`, `critic_lr`, `master_lr` and `penalty`, SAC's `entropy`, `exploration.scale` and `replay.beta`
  take ramps. One with `after: 300k` stays at its start for that many steps first.
- A run's own `config.yaml` also has `format`, `inherited` and `changes`, which [erl writes](formats.md#the-config).
"""


WRITTEN_BY_ERL = "format", "inherited", "changes"
COMMON = {
    "steps": "How long to train. `--minutes` limits the time instead.",
    "seed": "Another seed is another run. Seeds often differ by a third.",
    "env_kwargs": "Arguments for the env.",
    "wrappers": "Such as a time limit, or stacked frames.",
    "num_envs": "Copies of the env that step together.",
    "action_repeat": "Hold each action for several of the simulator's steps.",
    "target_return": "Stop once the policy is this good.",
    "init_from": "Start from an earlier run.",
    "evolution.pop_size": "0 is the learner alone.",
    "learner.method": "`sac`, `td3`, `dqn`, `ppo`, `a2c`, `impala` or `klent`. Their presets also set what suits them.",
    "learner.gamma": "The discount: how far the learner looks ahead.",
    "learner.updates_per_step": "More make the most of costly steps, and fewer save time.",
    "actor.hidden": "The size of the policy's network.",
    "actor.memory": "`lstm` or `gru`, for a task that needs remembering.",
    "exploration.warmup_steps": "Random steps before learning starts.",
}


def common() -> str:
    rows = "".join(f"| `{name}` | {meaning} |\n" for name, meaning in COMMON.items())
    return f"Most people change only these, as in `--set learner.gamma=0.98`.\n\n| setting | for |\n|---|---|\n{rows}"


def table(title: str, prefix: str, settings: BaseModel, names: Iterable[str]) -> str:
    values = settings.model_dump(mode="json")
    for name in getattr(settings, "on_auto", dict)():
        values[name] = f"auto ({values[name]})"
    if type(settings) is LearnerConfig:
        values["gamma"] = f"auto ({values['gamma']})"
    if isinstance(settings, NoveltyConfig):
        values["enabled"] = "auto"
    text = f"\n## {title}\n\n| setting | default | meaning |\n|---|---|---|\n"
    for name in names:
        default = json.dumps(values[name]).replace('"', "")
        meaning = " ".join(str(type(settings).model_fields[name].description).split())
        text += f"| `{prefix}{name}` | `{default}` | {meaning} |\n"
    return text


def method_tables() -> str:
    """Each built-in learner's own settings, and the shared ones to which it gives another default."""
    text, shared = "", dict(LearnerConfig())
    for name, method in METHODS.items():
        settings = method.config_class(method=name)
        own = [key for key, value in settings if key != "method" and (key not in shared or value != shared[key])]
        text += table(f"learner, with method {name}", "learner.", settings, own)
    return text


def page() -> str:
    config = Config()
    sections = {name: value for name, value in config if isinstance(value, Settings)}
    text = f"# Settings\n\n{common()}{INTRODUCTION}"
    text += table("The run", "", config, [name for name, _ in config if name not in (*sections, *WRITTEN_BY_ERL)])
    for name, settings in sections.items():
        if name == "learner":
            text += table(name, "learner.", LearnerConfig(), LearnerConfig.model_fields) + method_tables()
        else:
            text += table(name, f"{name}.", settings, type(settings).model_fields)
    return text


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
