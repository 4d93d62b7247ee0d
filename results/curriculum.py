"""The corridor of docs/curricula.md, with its lessons and without: `python results/curriculum.py SEED...`."""

import re
import sys
import tempfile
from pathlib import Path

import erl

PAGE = Path(__file__).parents[1] / "docs/curricula.md"
LESSONS = [*({"set": {"rooms": rooms}, "until_return": 0.9} for rooms in (2, 4, 6, 8, 10)), {"set": {"rooms": 12}}]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "corridor.py")
        source.write_text(re.findall(r'title="corridor.py"\n(.*?)```', PAGE.read_text(), re.DOTALL)[0])
        for seed in map(int, sys.argv[1:]):
            for lessons in LESSONS, []:
                options = {"curriculum": lessons, "out": f"{folder}/{seed}-{len(lessons)}", "workers": 0}
                summary = erl.train(f"{source}:Corridor", steps=60_000, seed=seed, **options).summary
                print(f"seed {seed}, lesson {summary.get('lesson', '-')}: {summary['test_return']}")
