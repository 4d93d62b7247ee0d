# This workflow has not run yet. docs/platforms.md says what has run where.
name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - name: Keep line endings as they are committed
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install
        run: python -m pip install --constraint constraints.txt --editable ".[dev]"
      - name: Fast tests, with the Python above in place of make's venv
        run: make test-fast --old-file=.venv/.dev BIN="$(dirname "$(command -v python)")" ARGS=tests/system
      - name: Each learner against eager PyTorch
        run: python -m erl check --device cpu
      - name: Train with a worker, resume, play and export
        run: |
          python -m erl run --env Pendulum-v1 --steps 12k --workers 1 --out runs/short
          python -m erl run --resume runs/short --steps 14k
          python -m erl play runs/short --episodes 1
          python -m erl export runs/short
      - name: Kernels for a generic CPU
        if: runner.os == 'Linux'
        run: .ci/generic-cpu python
