"""Experiments take papermill's parameters, resume, and leave the committed tables alone."""

import shutil
from pathlib import Path

import pandas as pd
import papermill
import pytest

from hnwm.cli import main

ROOT = Path(__file__).parents[1]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for folder in ("nbs", "data/results"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "settings.ini").touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_parameter_changes_the_output_and_never_the_committed_table(clone, capsys):
    committed = (clone / "data/results/accuracy.csv").read_bytes()
    command = ["reproduce", "accuracy", "--system", "balls", "--scale", "small"]
    assert main(command) == 0 and main(command) == 0
    assert capsys.readouterr().out.count("current") == 1

    papermill.execute_notebook("nbs/05_surrogates/09_accuracy.ipynb", "mine.ipynb", {"seed": 3}, progress_bar=False)
    usual, mine = (
        pd.read_csv(clone / "data" / folder / "data/results/accuracy.csv")
        for folder in ("runs/small/accuracy-balls", "scratch")
    )
    assert set(mine["seed"]) == {3} and (mine["value"] != usual["value"]).all()
    with pytest.raises(papermill.PapermillExecutionError, match="committed tables"):
        papermill.execute_notebook(
            "nbs/05_surrogates/09_accuracy.ipynb", "mine.ipynb", {"seed": 3, "out": "."}, progress_bar=False
        )
    assert (clone / "data/results/accuracy.csv").read_bytes() == committed


def test_a_check_notices_a_changed_figure(clone, capsys):
    table = pd.read_csv(path := clone / "data/results/accuracy.csv")
    table.loc[table["metric"] == "rmse", "value"] *= 1.05
    table.to_csv(path, index=False)
    assert main(["reproduce", "accuracy", "--system", "balls", "--check"]) == 2
    assert "differs from accuracy.csv" in capsys.readouterr().err
