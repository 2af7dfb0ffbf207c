PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.14.1 torchvision==0.29.1
BIN := $(VENV)/bin
OLDEST := $(abspath $(VENV))/oldest
PARALLEL := -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test docs test-oldest test-setup bench-setup

demo: $(VENV)/.base
	$(BIN)/al-lightning run

test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest $(PARALLEL)

docs: $(VENV)/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# The tests that drive a Trainer, on the oldest torch and Lightning that we support.
test-oldest: $(OLDEST)/.done
	PYTHONPATH=$(CURDIR) $(OLDEST)/bin/python -m pytest $(PARALLEL) tests/callbacks tests/data

test-setup: $(VENV)/.dev $(OLDEST)/.done

bench-setup: $(VENV)/.base
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/pip install -q --no-deps bmdal_reg dill ISLP plotnine

$(VENV)/.base: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q $(TORCH)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

# conda-forge has a small CPU build of torch. Every other package comes from the main environment,
# but for triton, which only fits the torch that it came with.
$(OLDEST)/.done: $(OLDEST)/.torch | $(VENV)/.dev
	$(BIN)/python -c 'import site; print(site.getsitepackages()[0]); print("import sys; sys.modules.update(triton=None)")' \
		> $$($(OLDEST)/bin/python -c 'import site; print(site.getsitepackages()[0])')/main.pth
	touch $@

$(OLDEST)/.torch:
	micromamba create -q -y -p $(OLDEST) -c conda-forge pytorch-cpu=2.6 torchvision=0.21 \
		python=$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')
	$(OLDEST)/bin/python -m pip install -q --no-deps lightning==2.4.0
	touch $@
