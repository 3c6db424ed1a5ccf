"""``kacap fit`` and ``kacap update``."""

from pathlib import Path
from typing import Any

import click

from pyro_kacap import FitSettings, KacapError, UpdateReport, decoder_names
from pyro_kacap.cli import options
from pyro_kacap.cli.terminal import note, result, wants_progress

NEW_WORDS_SHOWN = 30

_concentration_option = click.option(
    "--concentration",
    type=click.FloatRange(min=0, min_open=True),
    metavar="ALPHA",
    help="The IBP's concentration: how many units the prior expects open.  [default: the starting model's, else 1]",
)


@click.command()
@click.argument("data", type=options.PATH)
@options.images_option
@options.caption_column_option
@click.option("--encoder", metavar="NAME", help="A SigLIP or timm encoder; for vlm, a SmolVLM or Qwen3-VL backbone.")
@click.option(
    "--decoder",
    type=click.Choice(decoder_names()),
    help="[default: the starting model's; else vlm, or mc3 for a SigLIP or timm --encoder]",
)
@click.option("--distil", is_flag=True, help="With --from current: also learn that model's captions of the images.")
@click.option("--epochs", type=click.IntRange(min=1), metavar="N", help="Passes over the data.  [default: by its size]")
@options.seed_option
@click.option("--from", "start", type=click.Choice(["scratch", "current"]), default="scratch", help="Where to start.")
@click.option("--priors", type=click.Choice(["fan-in", "paper"]), default="fan-in", help="The weights' priors.")
@click.option("--gaussian-kl", type=float, metavar="W", help="The Gaussians' KL weight.  [default: 0.011; paper 1]")
@click.option("--mask-kl", type=float, default=1.0, metavar="W", help="The weight of the masks' KL.")
@_concentration_option
@click.option("--expandable-units/--no-expandable-units", default=True, help="Bayesian, masked feed-forward units.")
@click.option("--expandable-tokens/--no-expandable-tokens", default=True, help="Bayesian, masked pseudo-tokens.")
@options.device_option
def fit(data: Path, start: str, **choices: Any) -> None:
    """Train a new version on captioned images.

    DATA is a caption file or a folder. If the run is interrupted, the same command resumes it. All feedback is pending
    afterwards. For up to a few hundred images, `kacap update` is quicker and safer.

    --from current keeps that model's shape and priors, and leaves out what updates taught it.
    """
    if choices["distil"] and start != "current":
        raise click.UsageError("--distil learns from the current model; add --from current.")
    others = {name: choices.pop(name) for name in ("images", "caption_column", "encoder", "device")}
    try:
        settings = FitSettings(**choices)
    except KacapError as error:
        raise click.UsageError(str(error)) from error
    workspace, from_current = options.open_workspace(), start == "current"
    version = workspace.fit(data, settings=settings, from_current=from_current, progress=wants_progress(), **others)
    result(f"Version {version.number} is now current.")


@click.command()
@click.argument("table", required=False, type=options.PATH)
@options.images_option
@options.caption_column_option
@options.id_column_option
@options.keywords_column_option
@options.field_option("The field of the pending feedback that has none.")
@click.option("--rebuild", is_flag=True, help="Learn all feedback again, from the last fitted version.")
@click.option("--method", type=click.Choice(["grow", "paper"]), default="grow", help="paper is the literal Eq. 20.")
@_concentration_option
@click.option("--force", is_flag=True, help="Keep the new model even if it is clearly worse.")
@options.seed_option
@options.device_option
def update(table: Path | None, **choices: Any) -> None:
    """Learn from pending feedback.

    TABLE is imported as feedback first. It has the column image, and keywords or caption or both. All its rows count,
    whatever their split. Of several captions for one image the last is kept, and the model's own are skipped.
    """
    if table is None and any(choices[name] for name in ("images", "caption_column", "id_column", "keywords_column")):
        raise click.UsageError("--images and the options for columns describe a TABLE; give one.")
    outcome = options.open_workspace().update(table, progress=wants_progress(), **choices)
    if outcome.report:
        _print_report(outcome.report)
    if outcome.refused:
        raise click.ClickException(outcome.message)
    if outcome.warning:
        note(f"Warning: {outcome.warning}")
    if outcome.version:
        result(outcome.message)
    else:
        note("Nothing new to learn. Give feedback with `kacap teach` or `kacap caption --keywords`.")


def _print_report(report: UpdateReport) -> None:
    words = ", ".join(report.new_words[:NEW_WORDS_SHOWN]) or "none"
    if len(report.new_words) > NEW_WORDS_SHOWN:
        words += f" and {len(report.new_words) - NEW_WORDS_SHOWN:,} more"
    sentences = f"{report.sentences:,} without an image, " if report.sentences else ""
    result(
        f"Examples:      {report.captioned:,} with a caption, {report.keywords_only:,} with keywords alone, "
        f"{sentences}{report.rehearsed:,} rehearsed"
    )
    if report.fields:
        result(f"Fields:        {', '.join(report.fields)}")
    result(f"Method:        {report.method}, {report.steps:,} steps")
    result(f"New words:     {words}")
    result(f"Active units:  {report.units_before:,} -> {report.units_after:,}")
    if report.score_before is None or report.score_after is None:
        result("Held out:      none")
    else:
        result(
            f"Held out:      {report.held_out:,}, {report.measure} "
            f"{report.score_before:.3f} -> {report.score_after:.3f} (higher is better)"
        )
    for sentence in (report.check, *report.advice):
        result(sentence)
