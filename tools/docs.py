"""Build the site in _docs/: nbdev prepares the notebooks, quarto renders them, and every link is then checked.

nbdev's own `nbdev_docs` would hide each exported cell behind its signature. Here the code is the text of the book, so
only some of its processors run. The pages show the outputs saved in the notebooks.
"""

import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import yaml
from execnb.nbio import write_nb
from nbdev import processors
from nbdev.frontmatter import FrontmatterProc
from nbdev.process import NBProcessor

ROOT = Path(__file__).parents[1]
WORK, SITE = ROOT / "_proc", ROOT / "_docs"
IMPORTS = r"((import |from |%|    \w+,|\)).*\n|\n)+"
EXPERIMENT = "- categories: [experiment]"
TO_RESULTS = "This page gives the method and its code first. Go to [the results at full size](#at-full-size)."


def prepare(path: Path) -> None:
    """Copy a notebook to the working folder, with links that work there and each widget as its still picture."""
    notebook, copy = nbformat.read(path, 4), WORK / path.relative_to(ROOT / "nbs")
    to_root = "../" * len(path.relative_to(ROOT).parents[:-1])  # the site has no nbs/ folder to climb out of
    relink = f"]({to_root}", f"]({to_root.removeprefix('../')}"
    for cell in notebook.cells:
        cell.source = re.sub(r"#\| (export|notest)\n|\n- skip_exec: true", "", cell.source)
        cell.source = cell.source.replace(*relink)
        if cell.cell_type == "code" and re.fullmatch(IMPORTS, cell.source + "\n"):
            cell.source = f"#| code-fold: true\n#| code-summary: Imports\n{cell.source}"
        for data in (output.get("data", {}) for output in cell.get("outputs", [])):
            data.pop("application/vnd.jupyter.widget-view+json", None)
            if "text/markdown" in data:
                data["text/markdown"] = data["text/markdown"].replace(*relink)
    notebook.cells = [cell for cell in notebook.cells if not cell.source.startswith("#| default_exp")]
    title, below = notebook.cells[0].source.split("\n", 1)
    summary, *rest = below.strip().split("\n\n", 1)  # nbdev would keep only the title and the summary
    if rest and EXPERIMENT in rest[0]:
        rest = [TO_RESULTS, rest[0].replace(EXPERIMENT, "")]
    notebook.cells[:1] = map(nbformat.v4.new_markdown_cell, [f"{title}\n\n{summary}", *rest])
    copy.parent.mkdir(exist_ok=True)
    nbformat.write(notebook, copy)
    steps = [FrontmatterProc, processors.populate_language, processors.strip_ansi, processors.clean_magics]
    processor = NBProcessor(copy, [*steps, processors.hide_], rm_directives=False)
    processor.process()
    front = processor.nb.cells[0]  # nbdev would drop the number from a page's name, and some names would then clash
    front.source = re.sub(r"output-file: .*\n", "", front.source)
    write_nb(processor.nb, copy)


def configuration() -> dict:
    sidebar = [{"href": "index.ipynb", "text": "Overview"}]
    for folder in sorted(WORK.glob("[0-9][0-9]_*")):
        pages = [path.relative_to(WORK).as_posix() for path in sorted(folder.glob("*.ipynb"))]
        sidebar.append({"section": folder.name[3:].replace("_", " ").capitalize(), "contents": pages})
    sidebar[-1]["contents"] += ["CONTRIBUTING.md", "CHANGELOG.md"]
    website = {"title": "hnwm", "search": True, "page-navigation": True}
    html = {"theme": "cosmo", "toc": True, "html-math-method": "mathml", "grid": {"body-width": "1000px"}}
    return {
        "project": {"type": "website", "resources": ["CITATION.cff"]},
        "website": website | {"sidebar": {"style": "docked", "collapse-level": 1, "contents": sidebar}},
        "format": {"html": html | {"css": "style.css", "code-overflow": "wrap", "tbl-colwidths": False}},
        "execute": {"enabled": False},
    }


class Page(HTMLParser):
    """The links and the anchors of an HTML file."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links, self.anchors = [], {""}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.links += [value for name, value in attrs if name in ("href", "src") and value]
        self.anchors |= {value for name, value in attrs if name == "id"}


def broken_links() -> list[str]:
    pages, broken = {path.resolve(): Page(path) for path in SITE.rglob("*.html")}, []
    for path, page in pages.items():
        for link in (url for url in map(urlsplit, page.links) if not url.scheme):
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            if not target.exists() or (target in pages and unquote(link.fragment) not in pages[target].anchors):
                broken.append(f"{path.name}: {link.geturl()}")
    return broken


def main() -> None:
    if not shutil.which("quarto"):
        sys.exit(
            "The site needs quarto on the path. Get it from https://quarto.org/docs/get-started/, or run:\n"
            "  micromamba create -y -n quarto -c conda-forge quarto=1.9.38 && micromamba run -n quarto make docs"
        )
    for folder in (WORK, SITE):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "figures", WORK / "figures")
    for name in ("CONTRIBUTING.md", "CHANGELOG.md", "CITATION.cff", "tools/style.css"):
        shutil.copy(ROOT / name, WORK)
    for path in [ROOT / "nbs/index.ipynb", *sorted(ROOT.glob("nbs/[0-9]*/*.ipynb"))]:
        prepare(path)
    (WORK / "_quarto.yml").write_text(yaml.safe_dump(configuration()), encoding="utf-8")
    subprocess.run(["quarto", "render"], cwd=WORK, check=True)
    (WORK / "_site").rename(SITE)
    if broken := broken_links():
        sys.exit("broken links:\n  " + "\n  ".join(broken))
    print("built _docs/; read it with: python -m http.server --directory _docs --bind 127.0.0.1")


if __name__ == "__main__":
    main()
