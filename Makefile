# Every target sets up .venv first. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test lab export tables check-tables check-wheel docs

demo: .venv/installed  ## leap, probe and fall back on all three systems
	$(BIN)/hnwm demo

test: .venv/installed  ## lint, types, export drift, the chapters, pytest
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python tools/export.py --check
	OMP_NUM_THREADS=1 MPLBACKEND=agg $(BIN)/nbdev_test --n_workers 2
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

lab: .venv/installed  ## read and run the notebooks, from the front page
	$(BIN)/jupyter lab --config=tools/lab/config.py

export: .venv/installed  ## after editing a notebook: rewrite hnwm/ and README.md
	$(BIN)/nbdev_clean
	$(BIN)/python tools/export.py

tables: .venv/installed  ## rebuild data/results/ and figures/, and the pages that quote them
	$(BIN)/hnwm reproduce
	$(BIN)/jupyter execute --inplace nbs/index.ipynb nbs/13_reference/01_scorecard.ipynb nbs/05_surrogates/03_surrogate.ipynb
	$(MAKE) export

check-tables: .venv/installed  ## run every experiment, and compare with the committed tables
	$(BIN)/hnwm reproduce --check

check-wheel: .venv/installed  ## install from a wheel and from git, outside the checkout
	tools/check_wheel.sh

docs: .venv/installed  ## build the site in _docs/
	$(BIN)/python tools/docs.py

.venv/installed: settings.ini setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,notebooks,formats,cluster,rl,onnx]"
	touch $@
