"""How often an automatic MedPix caption contradicts the clinician's, after 150 corrected captions."""

import re
from pathlib import Path

import click

from benchmarks.rivals import METHODS
from benchmarks.simulation import Study, study_command

MODALITIES = {
    "CT": r"\b(ct|cta|cect|nect|hrct|computed tomography)\b",
    "MR": r"\b(mri?|mra|magnetic resonance|t1\w*|t2\w*|flair|dwi|stir|adc|gadolinium)\b",
}
SIDES = {"left": r"\bleft\b", "right": r"\bright\b"}
MEASUREMENT = r"\b(\d+(?:\.\d+)?) ?-?(cm|mm|hu)\b"


def _named(patterns: dict[str, str], text: str) -> set[str]:
    return {name for name, pattern in patterns.items() if re.search(pattern, text.lower())}


def count_errors(pairs: list[tuple[str, str]]) -> dict[str, int]:
    """From (automatic, true) captions. A claim can be checked where the true caption names exactly one alternative."""
    counts = {"captions": len(pairs)}
    for topic, patterns in (("modality", MODALITIES), ("side", SIDES)):
        claims = [(_named(patterns, written), _named(patterns, true)) for written, true in pairs]
        checkable = [(written, true) for written, true in claims if written and len(true) == 1]
        counts[f"{topic} named"] = sum(bool(written) for written, _ in claims)
        counts[f"{topic} checkable"] = len(checkable)
        counts[f"{topic} wrong"] = sum(written != true for written, true in checkable)
    measured = [[set(re.findall(MEASUREMENT, text.lower())) for text in pair] for pair in pairs]
    counts["measurement given"] = sum(bool(written) for written, _ in measured)
    counts["measurement invented"] = sum(bool(written - true) for written, true in measured)
    return counts


@study_command(__doc__)
def main(data: Path, results: Path, split: str) -> None:
    study = Study(data, results, split)

    def measure() -> dict[str, int]:
        write = METHODS["kacap"](study.starter, study.feedback("medpix", "captions", 150, 0), 0)
        truth = study.truth("medpix")
        return count_errors([(text, true[0]) for text, true in zip(write(list(truth)), truth.values(), strict=True)])

    study.once({"experiment": "false statements"}, measure)
    click.echo(study.table().iloc[-1].dropna().to_string())


if __name__ == "__main__":
    main()
