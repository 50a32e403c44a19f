"""How `make lab` starts JupyterLab."""

from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


def drop_widgets(model: dict[str, Any], **_: Any) -> None:
    """Save each widget as its line of text, unless its state is saved too. Otherwise it would reopen as an error."""
    if model["type"] != "notebook" or "widgets" in model["content"]["metadata"]:
        return
    for cell in model["content"]["cells"]:
        for output in cell.get("outputs", []):
            output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)


c = get_config()  # noqa: F821  (Jupyter defines it)
c.ServerApp.root_dir = str(HERE.parents[1])  # the pages link to figures/ and other files outside nbs/
c.LabApp.default_url = "/lab/tree/nbs/index.ipynb"
c.LabApp.app_settings_dir = str(HERE)  # overrides.json opens Markdown files rendered
c.ContentsManager.pre_save_hook = drop_widgets
