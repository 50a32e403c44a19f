"""Open every built page at a laptop's width and a phone's, and fail if text is clipped or a page scrolls sideways.

On the phone a formula, a diagram, a printed data frame or a table of more than five columns may scroll by itself.
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

SITE = Path(__file__).resolve().parents[1] / "_docs"
LAPTOP, PHONE = 1366, 390
CLIPPED = """phone => {
  const mayScroll = box => phone && (box.matches("math") || box.closest(".dataframe") || box.querySelector(".dataframe")
    || box.rows?.[0].cells.length > 5 || box.textContent.includes("─"));
  const boxes = [...document.querySelectorAll("main :is(div, pre, pre > code, table, math)")];
  const found = boxes
    .filter(box => box.scrollWidth > box.clientWidth + 1 && getComputedStyle(box).overflowX != "visible")
    .filter(box => !mayScroll(box))
    .map(box => `${box.localName} is clipped: ${box.textContent.trim().replace(/\\s+/g, " ").slice(0, 50)}`);
  return document.documentElement.scrollWidth > innerWidth ? ["it scrolls sideways", ...found] : found;
}"""


def main() -> None:
    paths = [Path(name).resolve() for name in sys.argv[1:]] or sorted(SITE.rglob("*.html"))
    if not paths or not shutil.which("chromium"):
        sys.exit("this needs chromium on the path, and the site that `make docs` builds")
    faults = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for path in paths:
            page.goto(path.as_uri())
            for width in (LAPTOP, PHONE):
                page.set_viewport_size({"width": width, "height": 800})
                faults += [f"{path.name} at {width} px: {fault}" for fault in page.evaluate(CLIPPED, width == PHONE)]
    if faults:
        sys.exit("\n".join(faults))
    print(f"{len(paths)} pages fit {LAPTOP} and {PHONE} px")


if __name__ == "__main__":
    main()
