import os
import shutil

import pytest
import vlm_world
from browsing import PATIENCE, Server
from playwright.sync_api import expect, sync_playwright
from toy_world import scans

from pyro_kacap import Captioner, Workspace


@pytest.fixture
def model(request, world, monkeypatch):
    """The small one, unless a test asks for the "vlm" decoder."""
    if getattr(request, "param", "mc3") == "mc3":
        return request.getfixturevalue("fitted")
    monkeypatch.setenv("KACAP_PRECISION", "float32")  # as the model is made, so also when it is loaded
    return Captioner(vlm_world.untrained(gain=0.0), {"precisions": [], "epochs": []})


@pytest.fixture
def workspace(model, tmp_path):
    model.save(tmp_path / "model")
    workspace = Workspace(tmp_path / "workspace")
    workspace.import_model(tmp_path / "model")
    return workspace


@pytest.fixture
def folder(tmp_path):
    """Eight scans, MRI and PET by turns: a kind of image that the model has never seen."""
    (tmp_path / "scans").mkdir()
    for number, (image, _) in enumerate(scans(8, seed=5)):
        image.save(tmp_path / "scans" / f"{number}.png")
    return tmp_path / "scans"


@pytest.fixture
def server(folder, workspace):
    server = Server(folder, workspace)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("KACAP_CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs Chromium on PATH, or KACAP_CHROMIUM")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, server):
    with browser.new_context() as context:
        page, errors, requests = context.new_page(), [], []
        context.add_init_script("origin !== 'null' && sessionStorage.setItem('order', '\"files\"')")
        context.on("weberror", lambda error: errors.append(error.error))
        page.set_default_timeout(1000 * PATIENCE)
        page.on("request", lambda request: requests.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept())
        # Chromium begins to intercept a moment after the first route is set, and a keystroke's request can be faster.
        page.route("**/no-such-address", lambda route: route.abort())
        page.goto(server.address)
        yield page
    assert errors == []
    assert all(url.removeprefix("blob:").startswith(server.address.partition("?")[0]) for url in requests)
