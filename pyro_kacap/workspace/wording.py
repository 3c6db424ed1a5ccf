"""Phrases that the workspace's messages and the commands share."""

import logging
from collections.abc import Sequence

from pyro_kacap.workspace.entries import ExportReport

log = logging.getLogger(__name__)

PROBLEMS_SHOWN = 20
REFUSED = (
    "The updated model is clearly worse than before, so it was not kept and the feedback is still pending; "
    "look for mistakes with `kacap feedback list`, or keep the model with `kacap update --force`."
)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def describe_export(report: ExportReport) -> list[str]:
    """What was written, and then what was left alone, if anything."""
    where = f"to {report.out}" if report.out else "beside the images"
    written = (
        f"Exported {count(report.by_person + report.from_files + report.by_model, 'caption')} {where} (a person's: "
        f"{report.by_person:,}, from .txt files: {report.from_files:,}, the model's: {report.by_model:,})."
    )
    kept = f"Existing .txt files that kacap did not write were kept ({report.kept:,}); --overwrite replaces them."
    return [written, kept] if report.kept else [written]


def warn_of_problems(problems: Sequence[str], source: object) -> None:
    """Report the rows of a table that could not be used."""
    for problem in problems[:PROBLEMS_SHOWN]:
        log.warning("%s", problem)
    if problems:
        shown = f" (the first {PROBLEMS_SHOWN} are shown)" if len(problems) > PROBLEMS_SHOWN else ""
        log.warning("%s in %s%s; the other rows are used.", count(len(problems), "problem"), source, shown)
