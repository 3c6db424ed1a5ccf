"""Reference captions and scores."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from scipy.stats import mannwhitneyu

from pyro_kacap import Caption, Captioner, KacapError, Record
from pyro_kacap.decoding import Posterior
from pyro_kacap.evaluation import measure

References = dict[Path, list[str]]


def references(records: Iterable[Record], split: str) -> References:
    found: References = {}
    for record in records:
        if record.split == split and record.caption:
            found.setdefault(record.image, []).append(record.caption)
    return found


def load_posterior(folder: Path | None = None) -> Posterior:
    """By default the small starter's."""
    return (Captioner.load(folder) if folder else Captioner.starter("mc3"))._posterior


def caption_all(
    captioner: Captioner, images: Sequence[Path], keywords: Sequence[Sequence[str]] = (), keep_order: bool = False
) -> list[Caption]:
    captions = []
    for result in captioner.caption_many(
        zip(images, keywords or [()] * len(images), strict=True), keep_order=keep_order, uncertainty=False
    ):
        if isinstance(result, KacapError):
            raise result
        captions.append(result)
    return captions


def score(captions: Sequence[str], truths: Sequence[Sequence[str]]) -> dict[str, float]:
    scores = measure(list(zip(captions, truths, strict=True)), meteor=False)[0].scores()
    return {name: scores[name] for name in ("BLEU-4", "ROUGE-L", "CIDEr")}


def markdown(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the header."""
    header, *body = ("| " + " | ".join(map(str, row)) + " |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body, ""])


def area_under_roc(values: Sequence[float], positive: Sequence[bool]) -> float:
    """The chance that a positive case has a higher value than a negative one."""
    high, low = ([v for v, p in zip(values, positive, strict=True) if p == wanted] for wanted in (True, False))
    return float(mannwhitneyu(high, low).statistic) / (len(high) * len(low))
