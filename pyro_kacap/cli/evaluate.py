"""``kacap evaluate``."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pyro_kacap.cli import options
from pyro_kacap.cli.terminal import json_result, result, wants_progress
from pyro_kacap.results import Difference, Evaluation, Score


@click.command()
@click.argument("data", type=options.PATH)
@options.images_option
@options.caption_column_option
@click.option("--split", type=click.Choice(["train", "val", "test", "all"]), default="test", help="What to score.")
@click.option("--keywords", type=click.IntRange(0, 100), default=0, metavar="K", help="Simulate K keywords an image.")
@options.version_option
@click.option("--against", type=int, metavar="VERSION", help="Test the difference to this version.")
@click.option("--results", type=options.PATH, metavar="FILE", help="Score this COCO results file instead of a model.")
@options.json_option
@options.seed_option
@options.device_option
@options.workspace_option
def evaluate(data: Path, as_json: bool, **choices: Any) -> None:
    """Score captions against the references in DATA, a caption file or a folder."""
    source = click.get_current_context().get_parameter_source
    for name in ("split", "keywords", "version", "against"):
        if choices["results"] and source(name) != ParameterSource.DEFAULT:
            raise click.UsageError(f"--results scores every caption in its file as it is, so leave out --{name}.")
    evaluation = options.open_workspace().evaluate(data, progress=wants_progress(), **choices)
    if as_json:
        json_result(asdict(evaluation))
    else:
        _print(evaluation, choices["against"])


def _print(evaluation: Evaluation, against: int | None) -> None:
    columns: dict[str, Any] = {"score (95% interval)": evaluation.scores}
    if evaluation.without_source:
        columns["without the keywords' source"] = evaluation.without_source
    if evaluation.difference:
        columns[f"minus version {against}"] = evaluation.difference
    result(f"Images: {evaluation.images:,}")
    if evaluation.coverage is not None:
        result(f"Captions with all their simulated keywords: {evaluation.coverage:.1%}")
    names = list(evaluation.scores)
    _table(["", *columns], [[name, *(_cell(column.get(name)) for column in columns.values())] for name in names])
    if evaluation.groups:
        rows = [
            [group, f"{found.images:,}", *(f"{found.scores[name].value:.3f}" for name in names)]
            for group, found in evaluation.groups.items()
        ]
        _table(["group", "images", *names], rows)


def _cell(score: Score | Difference | None) -> str:
    if isinstance(score, Difference):
        return f"{score.value:+.3f} ({score.low:+.3f} to {score.high:+.3f}), p = {score.p_value:.2g}"
    return f"{score.value:.3f} ({score.low:.3f} to {score.high:.3f})" if score else ""


def _table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    result("")
    for row in (header, *rows):
        result("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
