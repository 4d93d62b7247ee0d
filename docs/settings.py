"""Write settings.md from the config's classes."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from erl.config.schema import Config
from erl.settings import Settings

INTRODUCTION = """# Settings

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
- `learner.actor_lr`, `critic_lr`, `master_lr` and `penalty`, `exploration.scale` and `replay.beta` take ramps.
"""


def section(title: str, prefix: str, model: type[BaseModel], values: dict[str, Any]) -> str:
    rows, below = [], []
    for name, field in model.model_fields.items():
        if field.description is None and isinstance(field.default, Settings):
            below.append(section(name, f"{name}.", type(field.default), values[name]))
        else:
            rows.append(
                f"| `{prefix}{name}` | `{json.dumps(values[name]).replace(chr(34), '')}` | "
                f"{' '.join(str(field.description).split())} |\n"
            )
    return f"\n## {title}\n\n| setting | default | meaning |\n|---|---|---|\n" + "".join(rows + below)


def page() -> str:
    return INTRODUCTION + section("The run", "", Config, Config().stored())


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
