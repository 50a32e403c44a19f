"""The check on saved outputs notices drift, and not what differs between machines."""

import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

TOOLS = Path(__file__).parents[1] / "tools"
drift = runpy.run_path(str(TOOLS / "drift.py"))


def printed(text):
    return [new_output("stream", name="stdout", text=text)]


@pytest.mark.parametrize(
    ("code", "saved", "new", "stale"),
    [
        ("", "Architecture(patch=4)", "Architecture(patch=4, blind=False)", True),
        ("", "RMSE 0.0400", "RMSE 0.0520", True),
        ("", "391,027 weights", "565,073 weights", True),
        ("", "return -165", "return 165", True),
        ("", "RMSE 0.0400, 12 accepted", "RMSE 0.0410, 11 accepted", False),
        ("", "off by 3e-07", "off by -8e-09", False),
        ("", "off by 3e-07", "off by 3e-02", True),
        ("", "fast path: 0.28 ms\nspeed-up: 13x", "fast path: 2.1 ms\nspeed-up: 4.2x", False),
        ("hnwm.fit(data, steps=9)", "RMSE 0.0400", "RMSE 0.0520", False),
        ("hnwm.fit(data, steps=9)", "RMSE 0.0400", "RMSE 0.4000", True),
        ("hnwm.fit(data, minutes=1)", "RMSE 0.0400", "RMSE 0.4000", False),
        ("# or hnwm.fit(data, minutes=1)", "RMSE 0.0400", "RMSE 0.0520", True),
    ],
)
def test_text(code, saved, new, stale):
    assert bool(drift["difference"](printed(saved), printed(new), drift["slack_after"](code))) == stale


def test_markdown_must_match_exactly_and_pictures_are_counted():
    saved, new = ([new_output("display_data", {"text/markdown": text})] for text in ("✓ 0.50", "✓ 0.51"))
    assert drift["difference"](saved, new, None)
    assert drift["difference"]([new_output("display_data", {"image/png": ""})], [], None)


def test_stale_notebooks_fail_and_can_be_saved_but_broken_ones_cannot(tmp_path):
    notebooks = {
        "chapter": [new_markdown_cell("# A"), new_code_cell("print('new')", outputs=printed("old"))],
        "experiment": [
            new_markdown_cell("- categories: [experiment]"),
            new_code_cell("1 / 0", outputs=printed("toy")),
            new_markdown_cell("## At full size"),
            new_code_cell("print('full')"),
        ],
        "broken": [new_markdown_cell("# B"), new_code_cell("assert False", outputs=printed("old"))],
    }
    for name, cells in notebooks.items():
        nbformat.write(new_notebook(cells=cells), tmp_path / name)

    def run(*words):
        command = [sys.executable, TOOLS / "notebooks.py", "--workers", "1", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    def texts(name):
        return [output.text for cell in nbformat.read(tmp_path / name, 4).cells for output in cell.get("outputs", [])]

    assert "failed: chapter, experiment\n" in run("chapter", "experiment")
    assert "failed: broken\n" in run("--save", "stale", *notebooks)
    assert list(map(texts, notebooks)) == [["new\n"], ["full\n"], ["old"]]
