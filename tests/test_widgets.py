"""The widgets, on a user's own model and in a real JupyterLab."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import hnwm

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
ROOT_USER = hasattr(os, "geteuid") and os.geteuid() == 0


@pytest.mark.parametrize("shape", [(3,), (1, 20), (2, 6, 5, 4)])
def test_the_explorer_takes_a_users_model_with_its_solver_or_its_data(shape):
    system = hnwm.from_step(
        lambda state, rate: rate * state, lambda rng: (rng.random(shape), {"rate": rng.uniform(0.8, 0.9)}), frames=12
    )
    model = hnwm.fit(data := hnwm.simulate(system, 8), steps=2, horizons=range(1, 9), progress=False)
    for truth, moves in [(system, {"horizon": 3, "rate": 0.5, "start": 2}), (data, {"frame": 2, "start": 5})]:
        viewer = hnwm.explorer(model, truth)
        for name, value in moves.items():
            before, viewer.controls[name].value = bytes(viewer.image.value), value
            assert bytes(viewer.image.value) != before and not viewer.note.value


def test_the_explorers_parameters_follow_the_start_and_a_refusal_is_shown():
    viewer = hnwm.explorer(hnwm.load("balls"), hnwm.Balls())
    viewer.controls["split"].value, viewer.controls["start"].value = "ood_far", 0
    assert np.isclose(
        viewer.controls["restitution"].value, hnwm.simulate(hnwm.Balls(), 1, "ood_far").params["restitution"]
    )
    viewer.controls["restitution"].value = 1.1
    assert "restitution must lie" in viewer.note.value


@pytest.fixture
def lab(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "nbs/02_guides/12_widgets.ipynb", tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    options = [f"--port={port}", "--ip=127.0.0.1", "--no-browser", "--expose-app-in-browser", "--LabApp.news_url=None"]
    options += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    folders = {f"JUPYTER{name}_DIR": str(tmp_path / name) for name in ("_CONFIG", "_RUNTIME", "LAB_WORKSPACES")}
    command = [sys.executable, "-m", "jupyterlab", *options, *["--allow-root"] * ROOT_USER]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | folders | {"JUPYTER_TOKEN": token}) as server:
        while server.poll() is None and not list(tmp_path.glob("_RUNTIME/jpserver-*.html")):
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/lab/tree/12_widgets.ipynb?token={token}"
        server.terminate()


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the path")
def test_sliders_redraw_in_jupyterlab(lab, tmp_path):
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])
        page = browser.new_page(
            viewport={"width": 1300, "height": 12_000}
        )  # tall, since cells off screen are not drawn
        page.set_default_timeout(240_000)
        page.goto(lab)
        page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'")
        page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        expect(page.locator(".jp-OutputArea-output", has_text="rollouts:")).to_be_visible(timeout=240_000)
        viewers = page.locator(".jp-OutputArea-output", has=page.locator("img.widget-image"))
        expect(viewers).to_have_count(3)
        for viewer in viewers.all():
            image = viewer.locator("img.widget-image")
            before, began = image.get_attribute("src"), time.perf_counter()
            viewer.locator(".noUi-handle").last.press("ArrowLeft")
            expect(image).not_to_have_attribute("src", before, timeout=30_000)
            print(f"redrawn in {time.perf_counter() - began:.2f} s")
        page.screenshot(path=tmp_path / "lab.png")
