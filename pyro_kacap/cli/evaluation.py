"""``kacap evaluate`` and ``kacap analyze``."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pyro_kacap import Evaluation
from pyro_kacap.cli import options
from pyro_kacap.cli.terminal import json_result, note, result, wants_progress

_out_option = click.option("--out", type=options.PATH, default="analysis", metavar="DIR", help="Where to write.")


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
def evaluate(data: Path, as_json: bool, **choices: Any) -> None:
    """Score captions against the references in DATA, a caption file or a folder.

    BLEU, METEOR, ROUGE-L and CIDEr-D agree with pycocoevalcap's. Without Java there is no METEOR, and the tokenizer is
    approximate. A column called group adds a table by group. --keywords draws them from each image's first reference.

    The 95% intervals and p-values come from 2,000 resamples of the images, so they are too sure where several images
    show one case. --results takes [{"image_id": 42, "caption": "..."}], with the data's own ids or file names.
    """
    source = click.get_current_context().get_parameter_source
    for name in ("split", "keywords", "version", "against"):
        if choices["results"] and source(name) != ParameterSource.DEFAULT:
            raise click.UsageError(f"--results scores every caption in its file as it is, so leave out --{name}.")
    evaluation = options.open_workspace().evaluate(data, progress=wants_progress(), **choices)
    if as_json:
        json_result(asdict(evaluation))
    else:
        _print(evaluation, choices["against"])


@click.group()
def analyze() -> None:
    """Write tables and figures about the model and the method."""


@analyze.command()
@_out_option
@options.version_option
def masks(out: Path, version: int | None) -> None:
    """Active units by layer, over training and across versions, the masks against their prior, and words' weights."""
    for file in options.open_workspace().analyze_masks(out, version):
        result(file)


@analyze.command()
@click.argument("data", type=options.PATH, required=False)
@_out_option
@options.images_option
@options.caption_column_option
@options.seed_option
def bic(data: Path | None, out: Path, images: Path | None, caption_column: str | None, seed: int) -> None:
    """Test the paper's Theorem 1, that the ELBO acts as a BIC.

    The test runs on a layer whose evidence is known exactly. With DATA, a caption file or a folder, it also runs on a
    small captioner.
    """
    from pyro_kacap import analysis, read_training_data

    records = read_training_data(data, images=images, caption_column=caption_column) if data else ()
    out.mkdir(parents=True, exist_ok=True)  # a bad folder fails now, and not after minutes
    study = analysis.study_bic(records, seed=seed, progress=wants_progress())
    for line in study.verdict().splitlines():
        result(line)
    note(f"Wrote {', '.join(file.name for file in study.save(out))} in {out}.")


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
    if "CIDEr" in names:
        result(f"The variant of CIDEr is {evaluation.cider_variant}, with word weights from these references.")
    if evaluation.groups:
        rows = [
            [group, f"{found.images:,}", *(f"{found.scores[name].value:.3f}" for name in names)]
            for group, found in evaluation.groups.items()
        ]
        _table(["group", "images", *names], rows)


def _cell(score: Any) -> str:
    if hasattr(score, "p_value"):  # a difference
        return f"{score.value:+.3f} ({score.low:+.3f} to {score.high:+.3f}), p = {score.p_value:.2g}"
    return f"{score.value:.3f} ({score.low:.3f} to {score.high:.3f})" if score else ""


def _table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    result("")
    for row in (header, *rows):
        result("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
