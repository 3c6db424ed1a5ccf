"""``kacap serve``."""

import sys
from pathlib import Path
from typing import Any

import click

from pyro_kacap.cli import options


@click.command()
@click.argument("folder", type=options.PATH)
@click.option("--port", type=click.IntRange(0, 65535), default=8765, metavar="N", help="0 takes a free one.")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Any but loopback needs a token.")
@click.option("--token", envvar="KACAP_TOKEN", show_envvar=True, help="What a visitor must know.  [default: random]")
@click.option("--open/--no-open", "open_browser", default=None, help="Open a browser.  [default: on a terminal]")
@options.device_option
@options.workspace_option
def serve(folder: Path, open_browser: bool | None, **choices: Any) -> None:
    """Open the annotation page for a folder of images.

    Type keywords, fix the caption, and let the model learn from what you accept. Ctrl-C stops it.
    """
    if open_browser is None:
        open_browser = sys.stdin.isatty() and sys.stderr.isatty()
    options.open_workspace().serve(folder, open_browser=open_browser, **choices)
