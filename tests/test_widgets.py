"""The widgets on a user's own model, and the notebooks in JupyterLab as `make lab` starts it."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from itertools import combinations
from pathlib import Path
from urllib.parse import urljoin

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import hnwm
from hnwm.core.spec import Spec
from hnwm.plots import five_panels

ROOT = Path(__file__).parents[1]
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
WIDGETS = "nbs/02_guides/12_widgets.ipynb"
IS_SERVED = "async path => (await fetch('/files/' + path, {method: 'HEAD'})).ok"


def figure_of(viewer):
    return viewer.draw(**{name: control.value for name, control in viewer.controls.items()})


def decay(shape):
    return hnwm.from_step(
        lambda state, rate: rate * state, lambda rng: (rng.random(shape), {"rate": rng.uniform(0.8, 0.9)}), frames=12
    )


@pytest.mark.parametrize("shape", [(3,), (1, 20), (2, 6, 5, 4)])
def test_the_explorer_takes_a_users_model_with_its_solver_or_its_data(shape):
    model = hnwm.fit(data := hnwm.simulate(decay(shape), 8), steps=2, horizons=range(1, 9), progress=False)
    for truth, name, value in [(decay(shape), "parameter rate", 0.95), (data, "frame", 2)]:
        viewer = hnwm.explorer(model, truth)
        before, viewer.controls[name].value = viewer.picture, value
        assert viewer.picture != before and not viewer.problem


def test_the_explorer_says_why_a_gate_defers():
    system = decay((3,))
    model = hnwm.fit(hnwm.simulate(system, 8), steps=2, horizons=range(1, 9), progress=False)
    gate = hnwm.Gate(model, system).calibrate(hnwm.simulate(system, 20, "val"), keep=0.75, horizons=[4])
    assert "the gate defers it (reason: horizon)" in figure_of(hnwm.explorer(gate)).get_suptitle()


def test_a_parameter_follows_the_start_until_it_is_moved():
    viewer = hnwm.explorer(hnwm.load("balls"), hnwm.Balls())
    bounce, gravity = viewer.controls["parameter restitution"], viewer.controls["parameter gravity"]
    assert bounce.max == 1 and "trained on 0.7 to 0.95" in bounce.description
    gravity.value, earlier = 11.5, bounce.value
    viewer.controls["start"].value = 0
    drawn = hnwm.simulate(hnwm.Balls(), 1, "test").params
    assert gravity.value == 11.5 and earlier != bounce.value == pytest.approx(drawn["restitution"][0])
    assert figure_of(viewer).get_suptitle().endswith("\ngravity 11.5 is outside the training range")
    viewer.controls["reset"].value = True
    assert gravity.value == pytest.approx(drawn["gravity"][0]) and not viewer.controls["reset"].value


def test_a_refusal_replaces_the_picture():
    viewer = hnwm.explorer(hnwm.load("balls"), hnwm.Balls())
    bounce = viewer.controls["parameter restitution"]
    bounce.max = bounce.value = 1.1
    assert list(viewer.still()) == ["text/plain"] and "restitution must lie" in viewer.problem


def test_the_widgets_take_a_gate_and_name_what_else_they_need():
    model, system = hnwm.load("balls"), hnwm.Balls()
    gate = hnwm.Gate(model, system).calibrate(hnwm.simulate(system, 300, "val"), tolerance=0.5, horizons=[64])
    viewer, before = hnwm.explorer(gate), repr(gate)
    assert re.search("the gate accepts 1[0-2] of 12 bodies", figure_of(viewer).get_suptitle())
    viewer.controls["horizon"].value = 5
    assert "the gate accepts 0 of" in figure_of(viewer).get_suptitle() and repr(gate) == before
    assert hnwm.dial(gate, count=4).picture
    array = np.zeros((2, 70, 9))
    for widget, arguments, message in [
        (hnwm.explorer, (model, array), r"Wrap an array as hnwm.Trajectories\(array\)"),
        (hnwm.explorer, (array,), "expected a model"),
        (hnwm.explorer, (hnwm.Gate(model),), "System or Trajectories"),
        (hnwm.dial, (model, array), "expected the model's System to"),
    ]:
        with pytest.raises(ValueError, match=message):
            widget(*arguments)


def test_each_colour_bar_spans_its_panels_and_no_labels_collide():
    prediction, truth = np.random.default_rng(0).uniform(0, 6.5, (2, 1, 8, 8))
    state = np.where(np.eye(8), 2000.0, 1.0)[None]
    figure = five_panels(Spec(("energy",), (8, 8)), state, prediction, truth, 1e-4 * truth[0], title="two\nlines")
    assert [figure.axes[at].images[0].colorbar.vmax for at in (0, 2)] == [2000, max(prediction.max(), truth.max())]
    figure.draw_without_rendering()
    boxes = [panel.get_tightbbox() for panel in figure.axes]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in boxes)


@pytest.fixture
def lab(tmp_path):
    """Run `make lab` in a copy of the checkout. Gives the file that it would open in a browser."""
    clone, home = tmp_path / "clone", tmp_path / "jupyter"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "_docs", "_proc", "data", "hnwm", "tests"))
    home.mkdir()
    settings = {
        "ServerApp": {"ip": "127.0.0.1", "allow_root": True},
        "LabApp": {"open_browser": False, "expose_app_in_browser": True, "extension_manager": "readonly"},
    }
    (home / "jupyter_config.json").write_text(json.dumps(settings))
    folders = {f"JUPYTER_{name}_DIR": str(home) for name in ("CONFIG", "DATA", "RUNTIME")}
    command = ["make", "lab", "--old-file=.venv/installed", f"BIN={Path(sys.executable).parent}"]
    with subprocess.Popen(command, cwd=clone, env=os.environ | folders) as server:
        try:
            while not (opened := [path for path in home.glob("jpserver-*.html") if path.stat().st_size]):
                assert server.poll() is None, "make lab stopped"
                time.sleep(0.2)
            yield opened[0]
        finally:
            server.terminate()


def command(page, name, **arguments):
    page.evaluate("async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments])


def expect_pictures(page, count):
    pictures = page.locator(".jp-Notebook:visible img")
    expect(pictures).to_have_count(count)
    for picture in pictures.all():
        expect(picture).to_have_attribute("src", re.compile("^data:|/files/"))
        expect(picture).not_to_have_js_property("naturalWidth", 0)


def local_links():
    """Every image and link in the notebooks' text, as a path from the root of the checkout."""
    for path in ROOT.glob("nbs/**/*.ipynb"):
        if ".ipynb_checkpoints" in path.parts:
            continue
        for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
            texts = [output.get("data", {}).get("text/markdown", []) for output in cell.get("outputs", [])]
            for text in [cell["source"]] if cell["cell_type"] == "markdown" else texts:
                for link in re.findall(r"\]\((\.\.?/[^)#]+)", "".join(text)):
                    yield urljoin(path.relative_to(ROOT).as_posix(), link)


def test_every_link_and_image_names_a_file():
    assert sorted({link for link in local_links() if not (ROOT / link).exists()}) == []


def drive_to_both_ends(cell):
    """Returns how many sliders the cell has."""
    picture, handles = cell.locator(".jp-RenderedImage img"), cell.locator(".noUi-handle").all()
    for handle in handles:
        at_start = handle.get_attribute("aria-valuenow") == handle.get_attribute("aria-valuemin")
        for key in ("End", "Home") if at_start else ("Home", "End"):
            before = picture.get_attribute("src")
            handle.press(key)
            expect(picture).not_to_have_attribute("src", before)  # this fails too if an error takes its place
    return len(handles)


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the path")
def test_make_lab_opens_the_front_page_and_its_links_and_widgets_work(lab):
    expect.set_options(timeout=60_000)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])
        page = browser.new_page(viewport={"width": 1366, "height": 3200})  # tall, since cells off screen are not drawn
        page.set_default_timeout(120_000)
        page.goto(lab.as_uri())
        expect(page.locator(".jp-Notebook h1")).to_contain_text("hnwm")
        expect_pictures(page, 1)
        links = {link for link in local_links() if (ROOT / link).exists()}  # another test names any that do not
        assert {"CITATION.cff", "figures/panels_euler.png"} <= links
        assert [link for link in sorted(links) if not page.evaluate(IS_SERVED, link)] == []
        page.get_by_role("link", name="contributing").click()
        expect(page.locator(".jp-MarkdownViewer h1")).to_contain_text("Contributing")

        command(page, "docmanager:open", path=WIDGETS)
        expect_pictures(page, 4)
        page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext?.kernelDisplayStatus == 'idle'")
        command(page, "notebook:run-all-cells")
        viewers = page.locator(".jp-CodeCell", has=page.locator(".noUi-handle"))
        expect(viewers).to_have_count(4)
        expect_pictures(page, 4)
        assert [drive_to_both_ends(viewer) for viewer in viewers.all()] == [5, 5, 1, 2]
        picture = viewers.first.locator(".jp-RenderedImage img")
        before = picture.get_attribute("src")
        viewers.first.get_by_label("system").select_option("euler")
        expect(viewers.first.locator(".noUi-handle")).to_have_count(3)
        expect(picture).not_to_have_attribute("src", before)

        command(page, "docmanager:save")
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        page.evaluate("jupyterapp.shell.currentWidget.dispose()")
        command(page, "docmanager:open", path=WIDGETS, kernelPreference={"shouldStart": False, "canStart": False})
        expect(page.get_by_text("Run this cell in JupyterLab")).to_have_count(4)
        expect_pictures(page, 4)
        expect(page.get_by_text(re.compile("Loading widget|Error displaying widget"))).to_have_count(0)
