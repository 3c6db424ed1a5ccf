"""``kacap teach`` and ``kacap feedback``."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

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
@options.workspace_option
def teach(image: Path, caption: str | None, keywords: str | None) -> None:
    """Record your own caption or keywords for an image."""
    _require_either(caption, keywords)
    _print_item(options.open_workspace().teach(image, caption=caption, keywords=keywords))


@click.group()
@options.workspace_option
def feedback() -> None:
    """List, correct or delete feedback."""


@feedback.command("list")
@options.json_option
@options.workspace_option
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
@options.workspace_option
def correct(item_id: int, caption: str | None, keywords: str | None) -> None:
    """Change an item's caption or keywords.

    What you leave out stays as it is, and an empty text removes it.
    """
    _require_either(caption, keywords)
    _print_item(options.open_workspace().correct_feedback(item_id, caption=caption, keywords=keywords))


@feedback.command()
@click.argument("item_ids", metavar="ID...", type=int, nargs=-1, required=True)
@options.workspace_option
def delete(item_ids: tuple[int, ...]) -> None:
    """Delete items, and the stored copies of their images."""
    options.open_workspace().delete_feedback(item_ids)
    result(f"Deleted feedback {', '.join(map(str, sorted(set(item_ids))))}.")


def _require_either(caption: str | None, keywords: str | None) -> None:
    if caption is None and keywords is None:
        raise click.UsageError("Give --caption, --keywords or both.")


def _print_item(item: "FeedbackItem") -> None:
    result(item.id, "pending" if item.pending else "learned", item.image, ", ".join(item.keywords), item.caption or "")
