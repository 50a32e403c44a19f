"""Rewrite hnwm/ and README.md from the notebooks or, with --check, fail if they are out of date.

The export runs in an empty copy, so a module whose notebook is gone is noticed, and files that have not changed keep
their dates and so their compiled kernels.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat

ROOT = Path(__file__).parents[1]
BY_HAND = Path("hnwm/__init__.py")


def readme() -> str:
    """The index notebook as Markdown, with its saved outputs and with links that work from the repository's root."""
    parts = ["<!-- Made from nbs/index.ipynb by `make export`. -->"]
    for cell in nbformat.read(ROOT / "nbs/index.ipynb", 4).cells:
        if cell.cell_type == "markdown":
            parts.append(cell.source)
        elif cell.cell_type == "code" and not cell.source.startswith(("#| hide", "#| echo: false")):
            parts.append(f"```python\n{cell.source}\n```")
        if cell.cell_type == "code" and not cell.outputs and not cell.source.startswith("#| hide"):
            sys.exit("nbs/index.ipynb lacks an output that README.md quotes; run that notebook and save it")
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            if "application/vnd.jupyter.widget-view+json" in data:  # a progress bar
                continue
            parts.append(
                data.get("text/markdown") or f"```text\n{(output.get('text') or data['text/plain']).rstrip()}\n```"
            )
    return "\n\n".join(parts).replace("](./", "](nbs/").replace("](../", "](") + "\n"


def generated(folder: Path) -> dict[Path, str]:
    paths = [path.relative_to(folder) for path in [*folder.glob("hnwm/**/*.py"), *folder.glob("README.md")]]
    return {path: (folder / path).read_text(encoding="utf-8") for path in paths if path != BY_HAND}


def main(check: bool) -> None:
    with TemporaryDirectory() as name:
        shutil.copytree(ROOT / "nbs", Path(name, "nbs"))
        shutil.copy(ROOT / "settings.ini", name)
        subprocess.run([Path(sys.executable).with_name("nbdev_export")], cwd=name, check=True)
        new, old = generated(Path(name)) | {Path("README.md"): readme()}, generated(ROOT)
    stale = sorted(path for path in new.keys() | old.keys() if new.get(path) != old.get(path))
    if check and stale:
        sys.exit(f"out of date, so run `make export`: {', '.join(map(str, stale))}")
    for path in stale:
        if path in new:
            (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
            (ROOT / path).write_text(new[path], encoding="utf-8")
        else:
            (ROOT / path).unlink()


if __name__ == "__main__":
    main(check="--check" in sys.argv)
