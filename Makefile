# Every target sets up .venv first. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test lab export outputs tables check-tables check-wheel docs check-layout

demo: .venv/installed  ## leap, probe and fall back on all three systems
	$(BIN)/hnwm demo

test: .venv/installed  ## lint, types, export drift, the chapters and their saved outputs, pytest
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python tools/export.py --check
	OMP_NUM_THREADS=1 $(BIN)/python tools/notebooks.py
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

lab: .venv/installed  ## read and run the notebooks, from the front page
	$(BIN)/jupyter lab --config=tools/lab/config.py

export: .venv/installed  ## after editing a notebook: rewrite hnwm/ and README.md
	$(BIN)/nbdev_clean
	$(BIN)/python tools/export.py

outputs: .venv/installed  ## run the chapters, and save those whose outputs are out of date
	OMP_NUM_THREADS=1 $(BIN)/python tools/notebooks.py --save stale
	$(MAKE) export

tables: .venv/installed  ## rebuild data/results/ and figures/, and the pages that quote them
	$(BIN)/hnwm reproduce
	$(BIN)/python tools/notebooks.py --workers 1 --save all $$(grep -lE 'read_table|experiments\.(pages|claims)' nbs/*.ipynb nbs/*/*.ipynb)
	$(MAKE) export

check-tables: .venv/installed  ## run every experiment, and compare with the committed tables
	$(BIN)/hnwm reproduce --check

check-wheel: .venv/installed  ## install from a wheel and from git, outside the checkout
	tools/check_wheel.sh

docs: .venv/installed  ## build the site in _docs/
	$(BIN)/python tools/docs.py

check-layout: .venv/installed  ## after `make docs`: find what is clipped on a laptop or a phone
	$(BIN)/python tools/check_layout.py

.venv/installed: settings.ini setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,notebooks,formats,cluster,rl,onnx]"
	touch $@
