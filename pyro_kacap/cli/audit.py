"""``kacap audit``."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pyro_kacap.cli import options
from pyro_kacap.cli.terminal import json_result, note, result, wants_progress

if TYPE_CHECKING:
    from pyro_kacap import Audit, AuditItem

_QUESTION = "Usable as it stands? y: yes, n: no, o: open the image, u: undo, q: quit"
_ANSWERS = click.Choice(["y", "yes", "n", "no", "o", "u", "q"], case_sensitive=False)


@click.command()
@options.paths_argument
@click.option("--out", type=options.PATH, metavar="TABLE", help="Write the sample to a new .csv or .xlsx file.")
@click.option("--verdicts", type=options.PATH, metavar="TABLE", help="Take the verdicts from such a file.")
@click.option(
    "--count",
    type=click.IntRange(min=0),
    metavar="N",
    help="How many captions to draw; 0 only prints the result.  [default: 100 for --out, else until you quit]",
)
@options.rate_option("--rate", 0.9, "Find the confidence from which this share of the captions is usable.")
@click.option("--restart", is_flag=True, help="Begin a new audit, in place of going on with the last.")
@options.ignore_option
@options.json_option
@options.device_option
def audit(
    paths: tuple[Path, ...],
    out: Path | None,
    verdicts: Path | None,
    count: int | None,
    rate: float,
    restart: bool,
    ignore: tuple[str, ...],
    as_json: bool,
    device: str,
) -> None:
    """Judge a random sample of the model's captions, to learn how many of all are usable.

    Stop whenever you like: the bound holds, and the same command goes on from there. Do not --restart until you like
    the result, or the bound means nothing. After a new version the audit is outdated, and the exit code is 1.
    """
    if restart and verdicts:
        raise click.UsageError("--verdicts belong to an audit that has begun; leave out --restart.")
    running = options.open_workspace().audit(
        paths, restart=restart, ignore=ignore, device=device, progress=wants_progress()
    )
    if verdicts:
        note(f"Verdicts taken from {verdicts}: {running.read_verdicts(verdicts):,}.")
    if out and count != 0:
        note(f"Captions written to {out}: {running.write_sample(out, count or 100):,}.")
        note(f'Put yes or no in its column "usable", and then run this command with --verdicts {out}.')
    elif not verdicts and not running.outdated:
        _ask(running, count)
    found = running.result(rate)
    if as_json:
        json_result(asdict(found))
    for message in () if as_json else found.messages:
        result(message)
    if running.failures or found.outdated:
        click.get_current_context().exit(1)


def _ask(running: "Audit", count: int | None) -> None:
    judged: list[AuditItem] = []
    while (count is None or len(judged) < count) and (items := running.draw()):
        note(f"{items[0].path}")
        note(f"  {items[0].caption.text}")
        if (answer := _answer(items[0])) == "q":
            return
        if answer != "u":
            running.judge(items[0], answer == "y")
            judged += items
        elif judged:
            running.judge(judged.pop(), None)
        note(running.result().bound)


def _answer(item: "AuditItem") -> str:
    try:
        while (answer := click.prompt(_QUESTION, type=_ANSWERS, show_choices=False, err=True)[0]) == "o":
            click.launch(str(item.path))
    except click.Abort:
        note("")
        return "q"
    return str(answer)
