"""Running the page."""

import html
import ipaddress
import re
import secrets
import shutil
import socket
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn

from pyro_kacap import KacapError, Workspace
from pyro_kacap.web.app import create_app
from pyro_kacap.web.backend import Backend

_SECONDS_KEPT = 120  # for the browser to start
_REDIRECT = '<!doctype html><title>kacap</title><meta http-equiv="refresh" content="0; url={}">\n'


def serve(
    workspace: Workspace,
    folder: Path,
    host: str,
    port: int,
    token: str | None,
    open_browser: bool,
    field: str | None,
    device: str,
) -> None:
    token = choose_token(token)
    with _listening(host, port) as listener, ExitStack() as stack:
        app = create_app(Backend(workspace, folder, device, field), token)
        address = f"{_origin(host, listener)}/?token={token}"
        print(f"Open {address}", file=sys.stderr, flush=True)  # not logged: a log may be off, or read by others
        if open_browser:
            stack.enter_context(browser_at(address))
        config = uvicorn.Config(app, log_level="warning", proxy_headers=False, ws="none", timeout_graceful_shutdown=5)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def choose_token(given: str | None) -> str:
    """A new one at each start: an open tab goes on sending the last to whoever takes the port after the server."""
    if given and not re.fullmatch(r"[\w-]{16,200}", given, re.ASCII):
        raise KacapError("A token needs 16 to 200 letters, digits, hyphens or underscores; choose another.")
    return given or secrets.token_urlsafe(24)


def _origin(host: str, listener: socket.socket) -> str:
    bound, port = listener.getsockname()[:2]
    if ipaddress.ip_address(bound).is_unspecified:
        host = socket.gethostname()
    elif ipaddress.ip_address(bound).is_loopback:
        host = bound  # "localhost" stands for two addresses, and another account could listen on the second
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise KacapError(f"Cannot listen on {host}, port {port} ({error.strerror}); choose another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer would wait 40 ms for an ACK
    return listener


@contextmanager
def browser_at(address: str) -> Iterator[None]:
    """The browser is given a file that leads to the address, in a folder that only its owner can enter."""
    # A browser that was installed as a snap can read neither /tmp nor hidden folders.
    parent = Path.home() if Path("~/snap").expanduser().is_dir() else None
    with TemporaryDirectory(prefix="kacap-", dir=parent) as name:
        file = Path(name, "open.html")
        file.touch(0o600)
        file.write_text(_REDIRECT.format(html.escape(address)), encoding="utf-8")
        # In a thread, since a text-mode browser would not return.
        threading.Thread(target=webbrowser.open, args=(file.as_uri(),), daemon=True).start()
        removal = threading.Timer(_SECONDS_KEPT, shutil.rmtree, (name, True))  # a killed server could not do it later
        removal.start()
        try:
            yield
        finally:
            removal.cancel()
