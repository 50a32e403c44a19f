"""Run the notebooks as `nbdev_test` does, and also fail if a saved output is no longer what its cell gives.

Of an experiment only the section "At full size" runs, and its other cells must be saved with no output.
"""

import argparse
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from traceback import format_exception

import nbformat
import pandas as pd
from drift import difference, slack_after
from execnb.shell import CaptureShell
from nbformat import NotebookNode

ROOT = Path(__file__).resolve().parents[1]
RESULTS = "## At full size"
SKIPPED = re.compile(r"^#\| *(notest|eval: *false)", re.MULTILINE)
PROGRESS = re.compile(r"(\r[^\r\n]*(%\||it/s|s/it)[^\r\n]*\n?)|\r *\r|\x1b\[A")  # a bar, or what wipes one out


def worth_saving(outputs: list[dict]) -> list[NotebookNode]:
    """A cell's outputs as Jupyter would save them, without progress bars or addresses in memory."""
    kept = []
    for output in outputs:
        if output["output_type"] == "stream":
            output["text"] = PROGRESS.sub("", "".join(output["text"]))
            if not output["text"].strip():
                continue
        else:
            data = output["data"]
            for kind in data:
                if kind.startswith(("text/", "image/")):
                    data[kind] = re.sub(r" at 0x[0-9a-f]+>", ">", "".join(data[kind])).rstrip("\n")
        kept.append(nbformat.from_dict(output))
    return kept


def execute(path: Path, cells: list[NotebookNode]) -> list[str]:
    """Give the cells new outputs, and say how these differ from the old ones."""
    shell, found, code = CaptureShell(path, mpl_format="png"), [], ""
    running = "[experiment]" not in cells[0].source
    for number, cell in enumerate(cells, 1):
        running |= cell.source.startswith(RESULTS)
        if cell.cell_type != "code" or SKIPPED.search(cell.source):
            continue
        saved, cell.outputs = cell.outputs, []
        if running:
            # After a closing semicolon execnb would drop what the cell printed, and Jupyter does not.
            outputs = shell.run(re.sub(r";\s*\Z", "\npass", cell.source))
            if shell.exc:
                raise RuntimeError(f"cell {number} failed:\n{cell.source}\n\n{''.join(format_exception(shell.exc))}")
            cell.outputs = worth_saving(outputs)
            code += "" if cell.source.startswith("#| export") else cell.source + "\n"
        change = difference(saved, cell.outputs, slack_after(code))
        if change and "varies" not in cell.metadata.get("tags", []):
            found.append(f"cell {number}: {change}")
    if not running:
        raise RuntimeError(f"an experiment must end with a section {RESULTS!r}")
    return found


def check(path: Path, save: str | None) -> bool:
    """Run one notebook, and perhaps save it. The result is whether all is well afterwards."""
    notebook, script = nbformat.read(path, 4), sys.modules["__main__"]
    name = os.path.relpath(path)
    pd.set_option("display.max_columns", 20)  # as under Jupyter
    try:
        with chdir(path.parent), redirect_stdout(StringIO()):  # execnb shows a widget again, outside its cell
            stale = execute(path, notebook.cells)
    except RuntimeError as error:
        print(f"{name}: {error}", flush=True)
        return False
    finally:
        sys.modules["__main__"] = script  # the shell took its place, and the worker needs it for the next notebook
    for change in stale:
        print(f"{name}: {change}", flush=True)
    if save == "all" or (save and stale):
        nbformat.write(notebook, path)
        print(f"{name}: saved", flush=True)
    return bool(save or not stale)


def is_quick(path: Path) -> bool:
    """Whether it runs without being named. A chapter that takes minutes says `skip_exec: true`."""
    title = nbformat.read(path, 4).cells[0].source
    return "[experiment]" in title or "skip_exec: true" not in title


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="notebooks; by default all but those that take minutes")
    parser.add_argument("--save", choices=["stale", "all"], help="save the new outputs of these notebooks")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    paths = [path.resolve() for path in options.paths] or sorted(
        filter(is_quick, [*ROOT.glob("nbs/*.ipynb"), *ROOT.glob("nbs/[0-9]*/*.ipynb")])
    )
    os.environ["COLUMNS"] = "80"
    with ProcessPoolExecutor(options.workers) as pool:
        passed = list(pool.map(partial(check, save=options.save), paths))
    if failed := [path.name for path, well in zip(paths, passed, strict=True) if not well]:
        sys.exit(f"failed: {', '.join(failed)}\nIf only saved outputs are out of date, run `make outputs`.")
    print(f"{len(paths)} notebooks ran, and their saved outputs are current")


if __name__ == "__main__":
    main()
