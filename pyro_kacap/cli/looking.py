"""``kacap check``, ``kacap keywords`` and ``kacap search``, which store nothing."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from pyro_kacap import KacapError
from pyro_kacap.cli import options
from pyro_kacap.cli.captions import as_row
from pyro_kacap.cli.terminal import Failures, json_result, result, wants_progress


@click.command()
@options.paths_argument
@click.option("--captions", type=options.PATH, metavar="TABLE", help="[default: those that lie with the images]")
@options.id_column_option
@options.caption_column_option
@options.field_option("The taught field to judge by.")
@options.ignore_option
@options.json_option
@options.device_option
def check(paths: tuple[Path, ...], as_json: bool, **choices: Any) -> None:
    """Judge captions that exist already, the most doubtful first.

    Each line has the confidence, the image, the caption and its doubtful words. Nothing is changed.
    """
    with Failures() as failures:
        for file in options.open_workspace().check(paths, progress=wants_progress(), **choices):
            if isinstance(found := file.result, KacapError):
                failures.add(file.path, found)
            elif as_json:
                json_result(as_row(file.path, found, file.person_caption))
            else:
                doubted = ", ".join(found.text[start:end] for start, end in found.marked)
                result(f"{found.confidence:.2f}", file.path, found.text, doubted)


@click.command()
@options.paths_argument
@click.option("--count", type=click.IntRange(1, 100), default=8, metavar="N", help="How many for each image.")
@options.terms_option
@options.field_option("The taught field whose terms to use.")
@options.ignore_option
@options.json_option
@options.device_option
def keywords(paths: tuple[Path, ...], as_json: bool, **choices: Any) -> None:
    """Print the keywords that the model expects, each with its support.

    --terms has a term on each line, as Lightroom exports them, or is a table with a column called term or keyword.
    """
    with Failures() as failures:
        for file in options.open_workspace().keywords(paths, progress=wants_progress(), **choices):
            if isinstance(found := file.result, KacapError):
                failures.add(file.path, found)
            elif as_json:
                json_result({"image": str(file.path), "keywords": [*map(asdict, found)]})
            else:
                result(file.path, ", ".join(f"{each.text} ({each.support:.2f})" for each in found))


@click.command()
@click.argument("text")
@options.paths_argument
@click.option("--count", type=click.IntRange(min=1), default=20, metavar="N", help="How many to print.")
@options.ignore_option
@options.json_option
@options.device_option
def search(text: str, paths: tuple[Path, ...], as_json: bool, **choices: Any) -> None:
    """Find the images that show TEXT, best first. They need no captions.

    TEXT is English, and about 50 words count. A score is no probability: the best are printed even if none shows it.
    """
    found = options.open_workspace().search(text, paths, progress=wants_progress(), **choices)
    for match in found.matches:
        if as_json:
            json_result({"image": str(match.image), "score": match.score})
        else:
            result(f"{match.score:.3f}", match.image)
    with Failures() as failures:
        for file, error in found.failures.items():
            failures.add(file, error)
