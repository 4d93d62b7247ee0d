"""Does the population help, and how large should it be? Usage: population_size.py [ENV [STEPS]]"""

import sys

import erl

env = sys.argv[1] if len(sys.argv) > 1 else "Hopper-v5"
steps = sys.argv[2] if len(sys.argv) > 2 else "200k"

report = erl.ablate(env, pop_sizes=[0, 2, 5, 10], steps=steps, out=f"runs/population-size-{steps}")

for row in report.rows:
    print(f"size {row['pop_size']:2}  seed {row['seed']}  {row['status']}  return {row['test_return']:.0f}")
print(report.conclusion)
print(f"Open {report.path / 'report.html'}")
