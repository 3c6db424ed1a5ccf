"""Nobody but the person who started the server can use it, and a restart costs that person nothing."""

import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Queue
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest
from browsing import BEARER, TOKEN, rewrite, said, showing
from click.testing import CliRunner
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from pyro_kacap import KacapError
from pyro_kacap.cli import main
from pyro_kacap.web.server import browser_at


@pytest.fixture
def serve(workspace, folder, monkeypatch, capsys):
    """Gives the printed address, and a client of the application that would have run."""
    apps = []
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: apps.append(server.config.app))

    def serve(**options):
        workspace.serve(folder, port=0, **options)
        return re.search(r"Open (\S+)", capsys.readouterr().err)[1], TestClient(apps[-1])

    return serve


def test_loopback_gets_a_new_token_at_each_start_in_the_printed_address(serve):
    (first, _), (second, client) = serve(), serve(host="localhost")
    old, new = (re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=([\w-]{32})", each)[1] for each in (first, second))
    assert client.get("/api/state", headers={"Authorization": f"Bearer {new}"}).json()["images"] == 8
    assert client.get("/api/state", headers={"Authorization": f"Bearer {old}"}).status_code == 401
    assert [client.get("/", params={"token": token}).status_code for token in (new, old, "wröng")] == [200, 401, 401]


def test_every_route_but_the_pages_own_files_needs_the_token_in_a_header(serve):
    address, client = serve(token=TOKEN)
    assert "set-cookie" not in client.get(address).headers
    image = client.get("/api/images", headers=BEARER).json()["images"][0]["id"]
    paths = client.get("/openapi.json", headers=BEARER).json()["paths"]
    routes = [(method, path.format(image_id=image, number=0)) for path in paths for method in paths[path]]
    assert len(routes) >= 18
    for method, path in [*routes, ("get", "/openapi.json"), ("get", "/page"), ("get", "/nothing")]:
        assert client.request(method, path, params={"token": TOKEN}).status_code == 401, path
    assert client.get("/page/..%2Fapi%2Fstate").status_code == 404


def test_a_weak_token_is_refused(serve):
    with pytest.raises(KacapError, match="16 to 200"):
        serve(token="short")


def test_a_token_on_the_command_line_draws_a_warning(serve, workspace, folder):
    line = ["serve", str(folder), "--port=0", "--workspace", str(workspace.folder)]
    assert "set KACAP_TOKEN" in CliRunner().invoke(main, [*line, "--token", TOKEN]).stderr
    quiet = CliRunner().invoke(main, line, env={"KACAP_TOKEN": TOKEN}).stderr
    assert (f"?token={TOKEN}" in quiet, "Warning" in quiet) == (True, False)


@pytest.fixture
def opened(monkeypatch, tmp_path):
    """What browsers were started with."""
    arguments = Queue()
    monkeypatch.setattr("webbrowser.open", arguments.put)
    monkeypatch.setenv("HOME", str(tmp_path))
    return arguments


@pytest.mark.parametrize("snap", [False, True])
def test_the_browser_is_given_a_private_file_and_not_the_token(workspace, folder, opened, monkeypatch, tmp_path, snap):
    files = []

    def run(server, sockets):
        argument = opened.get(timeout=60)
        files.append(file := Path(url2pathname(urlsplit(argument).path)))
        assert (TOKEN in argument, TOKEN in file.read_text()) == (False, True)
        if os.name == "posix":
            assert file.stat().st_mode & 0o077 == file.parent.stat().st_mode & 0o077 == 0
            assert (file.parents[1] == tmp_path) == snap

    if snap:
        (tmp_path / "snap").mkdir()
    monkeypatch.setattr("uvicorn.Server.run", run)
    workspace.serve(folder, port=0, token=TOKEN, open_browser=True)
    assert not files[0].parent.exists()


def test_that_file_leads_to_the_page_which_hides_the_token(browser, server, opened):
    with browser_at(server.address), browser.new_context() as context:
        page = context.new_page()
        page.goto(opened.get(timeout=60))
        expect(page.locator("#picture")).to_have_js_property("naturalWidth", 24)
        assert "token" not in page.url
        page.locator("#to-gallery").click()
        expect(page.locator(".card img").first).to_have_js_property("naturalWidth", 24)


def test_a_server_on_another_port_learns_nothing_from_the_browser(page):
    heard = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(f"{self.path} {self.headers}")
            self.send_error(404)

    showing(page, "0.png")
    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        threading.Thread(target=neighbour.serve_forever, daemon=True).start()
        other = page.context.new_page()
        other.goto(f"http://127.0.0.1:{neighbour.server_port}/")
        neighbour.shutdown()
    assert heard
    assert TOKEN not in "".join(heard) + other.evaluate("JSON.stringify([localStorage, sessionStorage])")
    assert page.context.cookies() == []


@pytest.mark.parametrize("way", ["another tab", "this tab", "the box"])
def test_a_restart_with_a_new_token_loses_neither_typing_nor_an_unsent_answer(page, server, workspace, way):
    showing(page, "0.png")
    old = server.address
    server.stop()
    rewrite(page, "Waiting.")
    page.keyboard.press("Enter")
    expect(page.locator("#name")).to_have_text("1.png")
    page.keyboard.type("half typed")
    server.token = "the-token-of-the-second-start"
    server.start()
    expect(page.locator("#problem")).to_contain_text("Open the address")
    assert said(workspace) == {}

    if way == "the box":
        page.locator("#new-address").fill(f"Open {server.address}")
    else:
        (page if way == "this tab" else page.context.new_page()).goto(server.address)
    assert page.context.new_page().goto(old).status == 401  # and it takes nothing away
    page.bring_to_front()
    assert said(workspace, page) == {"0.png": ((), "Waiting.")}
    expect(page.locator("#keywords")).to_have_value("half typed")
    expect(page.locator("#caption")).to_have_value(re.compile("half typed", re.IGNORECASE))
    expect(page.locator("#new-token")).to_be_hidden()
    expect(page.locator("#picture")).to_have_js_property("naturalWidth", 24)
