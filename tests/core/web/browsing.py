"""A person at the page, its server, and the network between them."""

import os
import socket
import sys
import threading
import time
from pathlib import Path

import uvicorn
from playwright.sync_api import Error, expect

from pyro_kacap.web.app import create_app
from pyro_kacap.web.backend import Backend

KEY = "Control" if sys.platform == "darwin" else "Alt"
PATIENCE = int(os.environ.get("KACAP_TEST_PATIENCE", "120"))  # seconds
READING = 550  # ms; longer than a glance at a caption, and than a double press
TOKEN = "a-token-of-enough-length"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


class Server:
    """In this process, since another would take seconds to import PyTorch."""

    def __init__(self, folder, workspace):
        self.folder, self.workspace, self.port, self.token = folder, workspace, 0, TOKEN
        self.start()

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port, self.backend = listener.getsockname()[1], Backend(self.workspace, self.folder, "cpu")
        self.address = f"http://127.0.0.1:{self.port}/?token={self.token}"
        app = create_app(self.backend, self.token)
        # As `kacap serve` does, or a connection that the browser leaves open would hold up a restart for ever.
        self.server = uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none", timeout_graceful_shutdown=5))
        self.thread = threading.Thread(target=self.server.run, args=([listener],))
        self.thread.start()

    def stop(self):
        self.server.should_exit = True
        self.thread.join()


class Network:
    """Holds the requests to a route, until the test says what becomes of each."""

    def __init__(self, page, pattern):
        self.page, self.pattern, self.held = page, pattern, []
        page.route(pattern, lambda route: self.held.append(route))

    def next(self):
        until(self.page, lambda: self.held)
        return self.held.pop(0)

    def restore(self):
        for route in self.held:
            carry(route.continue_)
        self.page.unroute(self.pattern)


def carry(action):
    """The page may have given the request up meanwhile."""
    try:
        action()
    except Error as error:
        assert "already handled" in error.message or "Invalid InterceptionId" in error.message


def until(page, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        page.wait_for_timeout(20)


def showing(page, name):
    """And the person has had time to read it."""
    expect(page.locator("#name")).to_have_text(name)
    expect(page.locator("#origin")).to_contain_text("Tab to edit it")
    expect(page.locator("#keywords")).to_be_focused()
    page.wait_for_timeout(READING)


def rewrite(page, text):
    page.keyboard.press("Tab")
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.type(text)


def answer(page, caption, then):
    rewrite(page, caption)
    page.keyboard.press("Enter")
    showing(page, then)


def in_gallery(page, images=8):
    expect(page.locator("#counts")).to_contain_text(f"{images} images ·")  # all are captioned
    page.keyboard.press(f"{KEY}+G")
    expect(page.locator("#cards .card")).to_have_count(min(48, images))
    return page


def card(page, name):
    return page.locator("#cards .card", has=page.get_by_text(name, exact=True))


def correct(page, name, text):
    card(page, name).locator("textarea").fill(text)
    page.keyboard.press("Enter")
    expect(card(page, name)).to_contain_text("✓ taught")


def swap(first, second):
    aside = first.rename(first.with_name(".aside"))
    second.rename(first)
    aside.rename(second)


def said(workspace, page=None):
    """With ``page``, once that has nothing left to save."""
    if page:
        expect(page.locator("#saving")).to_have_text("Every answer is saved")
    return {Path(item.image).name: (item.keywords, item.caption) for item in workspace.feedback()}
