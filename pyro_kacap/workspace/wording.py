"""Phrases that the workspace's messages and the commands share."""

import logging
from collections.abc import Sequence

log = logging.getLogger(__name__)

PROBLEMS_SHOWN = 20


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def warn_of_problems(problems: Sequence[str], source: object) -> None:
    """Report the rows of a table that could not be used."""
    for problem in problems[:PROBLEMS_SHOWN]:
        log.warning("%s", problem)
    if problems:
        shown = f" (the first {PROBLEMS_SHOWN} are shown)" if len(problems) > PROBLEMS_SHOWN else ""
        log.warning("%s in %s%s; the other rows are used.", count(len(problems), "problem"), source, shown)
