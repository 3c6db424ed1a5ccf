"""``kacap caption``."""

from dataclasses import asdict
from pathlib import Path

import click

from pyro_kacap.cli import options
from pyro_kacap.cli.terminal import json_result, note, result, wants_progress
from pyro_kacap.errors import KacapError
from pyro_kacap.results import Caption


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=options.PATH)
@options.keywords_option
@click.option("--keywords-file", type=options.PATH, metavar="TABLE", help="A table with the columns image, keywords.")
@click.option("--keep-order", is_flag=True, help="Use the keywords in the order given.")
@click.option(
    "--record/--no-record",
    default=None,
    help="Keep the keywords as feedback.  [default: for one file, but not for a batch]",
)
@click.option("--beam", type=click.IntRange(1, 64), default=4, metavar="N", help="The width of the beam search.")
@options.json_option
@options.device_option
@options.workspace_option
def caption(
    paths: tuple[Path, ...],
    keywords: str | None,
    keywords_file: Path | None,
    keep_order: bool,
    record: bool | None,
    beam: int,
    as_json: bool,
    device: str,
) -> None:
    """Caption image files or folders.

    Every keyword is certain to appear in the caption. One file prints its caption alone; a batch prints a path, a tab
    and a caption on each line.
    """
    if keywords is not None and keywords_file is not None:
        raise click.UsageError("Give --keywords or --keywords-file, not both.")
    captioned = options.open_workspace().caption(
        paths,
        keywords,
        keywords_file=keywords_file,
        keep_order=keep_order,
        beam=beam,
        record=record,
        device=device,
        progress=wants_progress(),
    )
    one_file = len(paths) == 1 and paths[0].is_file()
    failed = False
    for file in captioned:
        if isinstance(file.result, KacapError):
            failed = True
            message = str(file.result)
            note(f"Error: {message}" if str(file.path) in message else f"Error: {file.path}: {message}")
        elif as_json:
            json_result(_as_json(file.path, file.result))
        elif one_file:
            result(file.result.text)
        else:
            result(file.path, file.result.text)
    if failed:
        click.get_current_context().exit(1)


def _as_json(path: Path, written: Caption) -> dict[str, object]:
    return {
        "image": str(path),
        "caption": written.text,
        "keywords": written.keywords,
        "words": [asdict(word) for word in written.words],
        "alternatives": written.alternatives,
        "unfamiliar": written.unfamiliar,
    }
