"""Giving feedback: ``kacap teach``, ``kacap feedback`` and ``kacap serve``."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pyro_kacap.cli import options
from pyro_kacap.cli.terminal import json_result, note, result

if TYPE_CHECKING:
    from pyro_kacap import FeedbackItem

_caption_option = click.option("--caption", metavar="TEXT", help="The caption that the image should have.")


@click.command()
@click.argument("image", type=options.PATH)
@_caption_option
@options.keywords_option
def teach(image: Path, caption: str | None, keywords: str | None) -> None:
    """Record your own caption or keywords for an image."""
    _require_either(caption, keywords)
    _print_item(options.open_workspace().teach(image, caption=caption, keywords=keywords))


@click.group()
def feedback() -> None:
    """List, correct or delete feedback."""


@feedback.command("list")
@options.json_option
def list_items(as_json: bool) -> None:
    """Print each item's id, state, image, keywords and caption."""
    items = options.open_workspace().feedback()
    if not items:
        note("There is no feedback yet.")
    for item in items:
        if as_json:
            json_result(asdict(item))
        else:
            _print_item(item)


@feedback.command()
@click.argument("item_id", metavar="ID", type=int)
@_caption_option
@options.keywords_option
def correct(item_id: int, caption: str | None, keywords: str | None) -> None:
    """Change an item's caption or keywords.

    What you leave out stays as it is, and an empty text removes it.
    """
    _require_either(caption, keywords)
    _print_item(options.open_workspace().correct_feedback(item_id, caption=caption, keywords=keywords))


@feedback.command()
@click.argument("item_ids", metavar="ID...", type=int, nargs=-1, required=True)
def delete(item_ids: tuple[int, ...]) -> None:
    """Delete items, and the stored copies of their images."""
    options.open_workspace().delete_feedback(item_ids)
    result(f"Deleted feedback {', '.join(map(str, sorted(set(item_ids))))}.")


@click.command()
@click.argument("folder", type=options.PATH)
@click.option("--port", type=click.IntRange(0, 65535), default=8765, metavar="N", help="0 takes a free one.")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Any but loopback needs a token.")
@click.option("--token", envvar="KACAP_TOKEN", show_envvar=True, help="What a visitor must know.  [default: random]")
@click.option("--open/--no-open", "open_browser", default=None, help="Open a browser.  [default: on a terminal]")
@options.device_option
def serve(folder: Path, open_browser: bool | None, **choices: Any) -> None:
    """Open the annotation page for a folder of images.

    Type keywords, fix the caption, and let the model learn from what you accept. Ctrl-C stops it.
    """
    from pyro_kacap.web import server  # loads torch

    if open_browser is None:
        open_browser = sys.stdin.isatty() and sys.stderr.isatty()
    server.serve(options.open_workspace(), folder, open_browser=open_browser, **choices)


def _require_either(caption: str | None, keywords: str | None) -> None:
    if caption is None and keywords is None:
        raise click.UsageError("Give --caption, --keywords or both.")


def _print_item(item: "FeedbackItem") -> None:
    result(item.id, "pending" if item.pending else "learned", item.image, ", ".join(item.keywords), item.caption or "")
