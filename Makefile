# Every target sets up .venv first. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
SYSTEMS ?= oregonator euler balls
TABLES ?= 42_accuracy 43_scores 44_design 45_reach 54_promise 55_deferrals 83_speed

.PHONY: demo test lab export tables

demo: .venv/installed  ## leap, probe and fall back on all three systems
	$(BIN)/hnwm demo

test: .venv/installed  ## lint, types, export drift, notebooks, pytest
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python tools/export.py --check
	OMP_NUM_THREADS=1 MPLBACKEND=agg $(BIN)/nbdev_test --n_workers 2
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

lab: .venv/installed  ## read and run the notebooks
	$(BIN)/jupyter lab nbs

export: .venv/installed  ## after editing a notebook: rewrite hnwm/ and README.md
	$(BIN)/nbdev_clean
	$(BIN)/python tools/export.py

tables: .venv/installed  ## rebuild data/results/ and figures/ at full size
	mkdir -p data/runs
	set -e; for table in $(TABLES); do for system in $(SYSTEMS); do \
		$(BIN)/papermill nbs/$$table.ipynb data/runs/$$table-$$system.ipynb -p system $$system -p scale full -p out .; \
	done; done

.venv/installed: settings.ini setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,formats,cluster]"
	touch $@
