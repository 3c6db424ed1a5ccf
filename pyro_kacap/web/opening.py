"""Opening a browser without putting the token on its command line, which every account on the machine can read."""

import html
import shutil
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

_SECONDS_KEPT = 120  # for the browser to start
_REDIRECT = '<!doctype html><title>kacap</title><meta http-equiv="refresh" content="0; url={}">\n'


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
