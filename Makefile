PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Some machines pin OpenBLAS to an old kernel, which would slow our rivals.
MEASURE = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python
# What most changes need: the parts, and a short run of each kind that is stopped and resumed.
FAST = tests/config tests/nets tests/replay tests/collect tests/evolution/test_evolvers.py \
	tests/evolution/test_operators.py tests/learners/test_engines.py tests/training/test_champion.py \
	tests/test_formats.py tests/runs/test_resume.py::test_a_run_that_is_stopped_and_extended_equals_an_unbroken_one

.PHONY: quickstart test test-fast test-integration test-slow lint docs board bench bench-learning test-gpu bench-gpu \
	gpu-packages

quickstart: $(VENV)/.core
	$(BIN)/python -m erl.run --env HalfCheetah-v5 --minutes 1.4

test: lint docs
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

test-integration: $(VENV)/.dev .venv-mlagents/.done
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "(integration or isolated) and not slow" $(ARGS)

test-fast: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist worksteal $(FAST) $(ARGS)

test-slow: $(VENV)/.dev $(VENV)/.warp
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

# make board TASKS=small ARMS="default learner" SEEDS="100 101 102" OUT=runs/board
board: $(VENV)/.board
	$(BIN)/python benchmarks/board.py --tasks $(or $(TASKS),all) --arms $(or $(ARMS),default) \
		--seeds $(or $(SEEDS),100 101 102) --out $(or $(OUT),runs/board) $(ARGS)

bench: $(VENV)/.bench .venv-mlagents/.done
	for name in learner operators repertoires runs overlap slots pong unity; do $(MEASURE) benchmarks/$$name.py || exit; done
	$(MEASURE) benchmarks/learner.py sac_on_two_cores

# make bench-learning COMMIT=HEAD~3
bench-learning: $(VENV)/.core
	rm -rf build/earlier && mkdir -p build/earlier && git archive $(or $(COMMIT),HEAD) | tar -x -C build/earlier
	$(MEASURE) benchmarks/time_to_return.py build/earlier $(ARGS)

# These two use the Python that is there and need no network. `make gpu-packages`, on a machine that has one, fetches
# what a GPU machine with PyTorch, NumPy, SciPy, Numba and Matplotlib may still lack. Carry build/gpu-packages along.
THERE = PYTHONPATH=.:build/gpu-packages:$$PYTHONPATH $(PYTHON)

test-gpu: SHELL = bash
test-gpu:
	set -o pipefail; $(THERE) -m erl check --device cuda 2>&1 | tee gpu-report.txt

bench-gpu:
	$(THERE) benchmarks/gpu.py $(ARGS)

gpu-packages:
	$(PYTHON) -m pip install --quiet --constraint constraints.txt --target build/gpu-packages --no-deps \
		gymnasium farama-notifications pydantic pydantic-core annotated-types typing-inspection typing-extensions \
		cmaes cloudpickle filelock psutil ruamel.yaml safetensors threadpoolctl tqdm

# Unity's own package needs an old protobuf, so the tests that compare against it give it a venv of its own.
.venv-mlagents/.done: tests/unity/requirements.txt
	$(PYTHON) -m venv .venv-mlagents
	.venv-mlagents/bin/python -m pip install --quiet --requirement $<
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "erl needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing erl into $(VENV). The first time takes a few minutes."
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev $(VENV)/.bench $(VENV)/.board $(VENV)/.warp: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	@touch $@
