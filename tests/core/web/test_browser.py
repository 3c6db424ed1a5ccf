"""The whole loop in headless Chromium, by keyboard, against ``kacap serve``."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = os.environ.get("KACAP_CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
KEY = "Control" if sys.platform == "darwin" else "Alt"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH, or KACAP_CHROMIUM")


class Server:
    def __init__(self, folder, workspace):
        self.command = [sys.executable, "-m", "pyro_kacap", "serve", folder, "--workspace", workspace.folder]
        self.start(port=0)

    def start(self, port):
        self.process = subprocess.Popen([*self.command, f"--port={port}"], stderr=subprocess.PIPE, text=True)
        self.address = next(line for line in self.process.stderr if line.startswith("Open ")).split()[1]

    def kill(self):
        with self.process:
            self.process.kill()

    def restart(self):
        self.kill()
        self.start(self.address.rpartition(":")[2].strip("/"))


@pytest.fixture
def server(folder, workspace):
    server = Server(folder, workspace)
    yield server
    server.kill()


@pytest.fixture
def page(server):
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_context().new_page()
        page.add_init_script("sessionStorage.setItem('order', '\"files\"')")
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(server.address)
        yield page
    assert errors == []
    assert all(url.startswith(server.address) for url in requests)


def showing(page, name):
    expect(page.locator("#name")).to_have_text(name)
    expect(page.locator("#caption")).not_to_have_value("")
    expect(page.locator("#keywords")).to_be_focused()


def rewrite(page, text):
    page.keyboard.press("Tab")
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.type(text)


def said(workspace):
    return [(item.keywords, item.caption) for item in workspace.feedback()]


def test_the_whole_loop(page, server, workspace, folder):
    keys, caption, notice = page.keyboard, page.locator("#caption"), page.locator("#notice")
    showing(page, "0.png")
    expect(page.locator("#advice")).to_contain_text("Correct the whole caption")
    unlabelled = "[...document.querySelectorAll('input, select, textarea, button')].filter("
    assert page.evaluate(unlabelled + "c => !c.labels.length && !c.textContent.trim()).length") == 0

    keys.type("<b>MRI</b>, lesion")
    expect(page.locator("#marks .keyword")).to_contain_text(["lesion"])
    expect(caption).to_have_value(re.compile("<b>MRI</b>"))
    first = caption.input_value()
    keys.press("ArrowDown")
    expect(caption).not_to_have_value(first)
    keys.press("ControlOrMeta+A")
    keys.type("MRI, lesion")
    rewrite(page, "Axial MRI shows a lesion.")
    page.reload()
    showing(page, "0.png")
    expect(caption).to_have_value("Axial MRI shows a lesion.")
    assert said(workspace) == []
    keys.press("Enter")

    showing(page, "1.png")
    keys.type("les")
    expect(page.locator("#chips button").first).to_contain_text("lesion")
    keys.press("ArrowRight")
    keys.press("Shift+Enter")
    showing(page, "2.png")
    assert said(workspace)[1] == (("lesion",), None)
    keys.press(f"{KEY}+U")
    showing(page, "1.png")
    assert len(said(workspace)) == 1
    rewrite(page, "Axial PET shows a lesion.")
    keys.press("Enter")
    showing(page, "2.png")
    keys.press(f"{KEY}+S")
    showing(page, "3.png")
    keys.press(f"{KEY}+B")
    showing(page, "2.png")
    before = caption.input_value()

    server.restart()
    page.reload()
    showing(page, "2.png")
    assert said(workspace) == [
        (("MRI", "lesion"), "Axial MRI shows a lesion."),
        (("lesion",), "Axial PET shows a lesion."),
    ]
    expect(page.locator("#learn")).to_contain_text("Learn from 2")
    keys.press(f"{KEY}+L")
    expect(page.locator("#task")).to_be_visible()
    expect(page.locator("#examples .after").first).to_contain_text("shows a lesion")
    expect(page.locator("#examples .before").first).to_contain_text("ball")
    expect(page.locator("#report")).to_contain_text("Woken in each layer: feed-forward +")
    keys.press(f"{KEY}+T")
    expect(caption).to_have_value(re.compile("shows a lesion"))

    keys.press(f"{KEY}+C")
    expect(page.locator("#changes-title")).to_contain_text("version 2")
    keys.press(f"{KEY}+R")
    expect(notice).to_contain_text("Version 1 is current again")
    keys.press(f"{KEY}+T")
    expect(caption).to_have_value(before)

    keys.press(f"{KEY}+G")
    expect(page.locator("#cards .card")).to_have_count(8)
    keys.type("PET")
    expect(page.locator("#cards .card")).to_have_count(1)
    keys.press(f"{KEY}+X")
    expect(notice).to_contain_text("Exported 8 captions")
    assert [(folder / f"{n}.txt").read_text().strip() for n in (1, 2)] == ["Axial PET shows a lesion.", before]


def test_an_edit_made_elsewhere_is_shown_before_it_can_be_replaced(page, workspace, folder):
    showing(page, "0.png")
    rewrite(page, "From the stale tab.")
    workspace.teach(folder / "0.png", caption="The newer one.")
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("The newer one.")
    assert said(workspace) == [((), "The newer one.")]
    expect(page.locator("#caption")).to_have_value("From the stale tab.")


def test_a_caption_that_comes_late_stays_selected_for_typing_over(page):
    keys, caption, held = page.keyboard, page.locator("#caption"), []
    showing(page, "0.png")
    page.route("**/caption", lambda route: held.append(route), times=1)
    with page.expect_request("**/caption"):  # fails in time, where the loop below would wait for ever
        keys.type("Z")
    keys.press("Tab")
    keys.press("ControlOrMeta+A")
    while not held:
        page.wait_for_timeout(20)
    held[0].continue_()
    expect(caption).to_have_value(re.compile("Z"))
    keys.type("Mine.")
    assert caption.input_value() == "Mine."
