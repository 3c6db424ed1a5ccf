"""The whole loop in headless Chromium, by keyboard, against ``kacap serve``."""

import re
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from browsing import KEY, rewrite, said, showing
from playwright.sync_api import expect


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
        self.start(urlsplit(self.address).port)


@pytest.fixture
def server(folder, workspace):
    server = Server(folder, workspace)
    yield server
    server.kill()


def test_the_whole_loop(page, server, workspace, folder):
    keys, caption, notice = page.keyboard, page.locator("#caption"), page.locator("#notice")
    outcome = page.locator("#outcome")
    showing(page, "0.png")
    expect(page.locator("#advice")).to_contain_text("Correct the whole caption")
    unlabelled = "[...document.querySelectorAll('input, select, textarea, button')].filter("
    assert page.evaluate(unlabelled + "c => !c.labels.length && !c.textContent.trim()).length") == 0

    keys.type("<b>MRI</b>, lesion")
    expect(page.locator("#marks .keyword")).to_contain_text(["lesion"])
    expect(caption).to_have_value(re.compile("<b>MRI</b>"))
    expect(page.locator("#origin")).to_contain_text("the model's; Tab")
    first = caption.input_value()
    keys.press("ArrowDown")
    expect(caption).not_to_have_value(first)
    keys.press("ControlOrMeta+A")
    keys.type("MRI, lesion")
    rewrite(page, "Axial MRI shows a lesion.")
    page.reload()
    showing(page, "0.png")
    expect(caption).to_have_value("Axial MRI shows a lesion.")
    assert said(workspace) == {}
    keys.press("Enter")

    showing(page, "1.png")
    keys.type("les")
    expect(page.locator("#chips button").first).to_contain_text("lesion")
    keys.press("ArrowRight")
    keys.press("Shift+Enter")
    showing(page, "2.png")
    assert said(workspace, page)["1.png"] == (("lesion",), None)
    keys.press(f"{KEY}+U")
    showing(page, "1.png")
    assert len(said(workspace, page)) == 1
    rewrite(page, "Axial PET shows a lesion.")
    keys.press("Enter")
    showing(page, "2.png")
    keys.press(f"{KEY}+S")
    showing(page, "3.png")
    keys.press(f"{KEY}+B")
    showing(page, "2.png")
    before = caption.input_value()

    expect(page.locator("#learn")).to_contain_text("Learn from 2")
    keys.press(f"{KEY}+L")
    expect(page.locator("#task")).to_be_visible()
    server.restart()
    page.context.new_page().goto(server.address)  # as `serve` does on a terminal
    page.bring_to_front()
    page.reload()
    showing(page, "2.png")
    assert said(workspace) == {
        "0.png": (("MRI", "lesion"), "Axial MRI shows a lesion."),
        "1.png": (("lesion",), "Axial PET shows a lesion."),
    }
    expect(outcome).to_contain_text("stopped before it finished")
    expect(page.locator("#learn")).to_contain_text("Learn again")
    keys.press(f"{KEY}+L")
    expect(page.locator("#task")).to_be_visible()
    keys.press(f"{KEY}+G")
    keys.type("pn")
    expect(outcome).to_contain_text("Version 2 is now current")
    expect(page.locator("#search")).to_be_focused()
    keys.press("Backspace")
    keys.press("Backspace")
    keys.press(f"{KEY}+C")
    expect(page.locator("#examples .after").first).to_contain_text("shows a lesion")
    expect(page.locator("#examples .before").first).to_contain_text("ball")
    expect(page.locator("#report")).to_contain_text("It learned from 2 captions")
    expect(page.locator("#units")).to_be_hidden()
    expect(page.locator("#units")).to_contain_text("Woken in each layer: feed-forward +")
    assert len(page.locator("#elbo-line").get_attribute("points").split()) == workspace.load().report.steps
    keys.press(f"{KEY}+T")
    expect(caption).to_have_value(re.compile("shows a lesion"))

    keys.press(f"{KEY}+C")
    expect(page.locator("#changes-title")).to_contain_text("version 2")
    for version, presses in [(1, ["R", "Escape", "R", "Enter"]), (2, ["Y"]), (1, ["R", "Enter"])]:
        for key in presses:
            assert workspace.status().version.number != version
            keys.press(key if key[1:] else f"{KEY}+{key}")
        expect(page.locator("#counts")).to_contain_text(f"version {version}")
        expect(notice).to_contain_text(f"Version {version} is current again")
        expect(page.locator("#forward")).to_be_visible(visible=version == 1)
    # Version 1 replaced the starter, whose backbone this world lacks.
    expect(page.locator("#examples-title")).to_contain_text("cannot be compared. The weights in")
    expect(notice).to_contain_text("Version 1 is current again")
    keys.press(f"{KEY}+T")
    expect(caption).to_have_value(before)

    keys.press(f"{KEY}+G")
    expect(page.locator("#cards .card")).to_have_count(8)
    keys.type("PET")
    expect(page.locator("#cards .card")).to_have_count(1)
    keys.press(f"{KEY}+X")
    expect(outcome).to_contain_text("Exported 8 captions")
    assert [(folder / f"{n}.txt").read_text().strip() for n in (1, 2)] == ["Axial PET shows a lesion.", before]
