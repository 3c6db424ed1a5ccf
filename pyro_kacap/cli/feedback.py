"""Giving feedback: ``kacap teach``, ``kacap feedback`` and ``kacap serve``."""

import sys
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from pyro_kacap.cli import options
from pyro_kacap.cli.terminal import json_result, note, result

if TYPE_CHECKING:
    from pyro_kacap import FeedbackItem

_caption_option = click.option("--caption", metavar="TEXT", help="The caption that the image should have.")


@click.command()
@click.argument("image", required=False, type=options.PATH)
@_caption_option
@options.keywords_option
@options.field_option("The field that this feedback belongs to.")
@click.option("--sentences", type=options.PATH, metavar="FILE", help="In place of IMAGE: text, a sentence a line.")
def teach(
    image: Path | None, caption: str | None, keywords: str | None, field: str | None, sentences: Path | None
) -> None:
    """Record your own caption or keywords for an image.

    With --sentences and --field, record a lesson in that field's style, which needs no images. No image is routed to
    such a field, so ask for it with --field. Only a vlm model learns it.
    """
    if sentences is None:
        if image is None:
            raise click.UsageError("Give an IMAGE, or --sentences FILE.")
        _require_either(caption, keywords)
        _print_item(options.open_workspace().teach(image, caption=caption, keywords=keywords, field=field))
        return
    if field is None or (image, caption, keywords) != (None, None, None):
        raise click.UsageError("--sentences needs --field NAME, and takes no IMAGE, --caption or --keywords.")
    for item in options.open_workspace().teach_sentences(sentences, field):
        _print_item(item)


@click.group()
def feedback() -> None:
    """List, correct, delete or share feedback."""


@feedback.command("list")
@options.json_option
def list_items(as_json: bool) -> None:
    """Print each item's id, state, image, keywords and caption, and its field if one was named."""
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


@feedback.command("export")
@click.argument("file", type=options.PATH)
def export_feedback(file: Path) -> None:
    """Write all feedback to a zip file, with the copies of its images."""
    result(f"Exported the feedback to {file} (items: {options.open_workspace().export_feedback(file):,}).")


@feedback.command("import")
@click.argument("file", type=options.PATH)
@click.option("--overwrite", is_flag=True, help="Where FILE and this workspace differ, take FILE's.")
def import_feedback(file: Path, overwrite: bool) -> None:
    """Merge in a file from `kacap feedback export`.

    Each conflict is printed as the item's id, its image, the part that differs, this workspace's text and FILE's.
    Such an item stays as it is. Images are matched by their content, and a damaged FILE changes nothing.
    """
    report = options.open_workspace().import_feedback(file, overwrite=overwrite)
    for conflict in report.conflicts:
        result(*astuple(conflict))
    counts = f"added: {report.added:,}, changed: {report.changed:,}, unchanged: {report.unchanged:,}"
    result(f"Merged {file} ({counts}, conflicts: {len(report.conflicts):,}).")
    if report.conflicts:
        kept = "were left as they are; --overwrite takes the file's"
        note(f"Warning: The items in conflict {'were overwritten' if overwrite else kept}.")


@click.command()
@click.argument("folder", type=options.PATH)
@click.option("--port", type=click.IntRange(0, 65535), default=8765, metavar="N", help="0 takes a free one.")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="The address to listen on.")
@click.option("--token", envvar="KACAP_TOKEN", show_envvar=True, help="What a visitor must know.  [default: random]")
@click.option("--open/--no-open", "open_browser", default=None, help="Open a browser.  [default: on a terminal]")
@options.field_option("The field that the page teaches, and writes captions for.")
@options.device_option
def serve(folder: Path, open_browser: bool | None, **choices: Any) -> None:
    """Open the annotation page for a folder of images.

    Type keywords, fix the caption, and let the model learn from what you accept. Ctrl-C stops it.
    """
    from pyro_kacap.web import server  # loads torch

    if click.get_current_context().get_parameter_source("token") is ParameterSource.COMMANDLINE:
        note(
            "Warning: Other accounts on this machine can see --token in the list of processes; set KACAP_TOKEN instead."
        )
    if open_browser is None:
        open_browser = sys.stdin.isatty() and sys.stderr.isatty()
    server.serve(options.open_workspace(), folder, open_browser=open_browser, **choices)


def _require_either(caption: str | None, keywords: str | None) -> None:
    if caption is None and keywords is None:
        raise click.UsageError("Give --caption, --keywords or both.")


def _print_item(item: "FeedbackItem") -> None:
    from pyro_kacap import join_keywords

    state, field = "pending" if item.pending else "learned", [item.field] if item.field else []
    result(item.id, state, item.image, join_keywords(item.keywords), item.caption or "", *field)
