"""How true captions are, as far as references and a shop's catalogue can tell."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from pyro_kacap.text.english import content_words, is_content_word
from pyro_kacap.text.tokens import token_keys

_FACTS = ("brand", "colour", "gender")
MODALITIES = {
    "CT": r"\b(ct|cta|cect|nect|hrct|computed tomography)\b",
    "MR": r"\b(mri?|mra|magnetic resonance|t1\w*|t2\w*|flair|dwi|stir|adc|gadolinium)\b",
}
SIDES = {"left": r"\bleft\b", "right": r"\bright\b"}
MEASUREMENT = r"\b(\d+(?:\.\d+)?) ?-?(cm|mm|hu)\b"
_GENDERS = {
    "men": ("men", "mens", "man"),
    "women": ("women", "womens", "woman", "ladies"),
    "boys": ("boy", "boys"),
    "girls": ("girl", "girls"),
    "unisex": ("unisex",),
}
# A word again at once, with or without a space or hyphen; or a run of letters or digits three times.
_STUTTER = re.compile(r"\b([a-z]+)(?:'s)?[ -]\1\b|([a-z]{3,})\2|([a-z0-9-]{2,3})\3\3")


def content(text: str) -> list[str]:
    """In lower case and in the singular."""
    return [key.removesuffix("s") for key in token_keys(text.lower()) if is_content_word(key)]


def words_right(captions: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """A content word is informative unless it is in over half of all references, as "bird" is among birds."""
    everything = [set(content(text)) for texts in references for text in texts]
    counts = Counter(word for words in everything for word in words)
    said = [{word for word in content(text) if 2 * counts[word] <= len(everything)} for text in captions]
    right = [words & set(content(" ".join(texts))) for words, texts in zip(said, references, strict=True)]
    says, has = fmean(map(len, said)), fmean(map(len, right))
    return {"words": says, "right": has, "share": has / says if says else 0.0}


def recitations(captions: Iterable[str], taught: Iterable[str]) -> int:
    """How many repeat two content words in a row that exactly one taught caption had."""
    counts = Counter(pair for text in taught for pair in _pairs(text))
    return sum(any(counts[pair] == 1 for pair in _pairs(text)) for text in captions)


def stutters(captions: Iterable[str]) -> int:
    return sum(bool(_STUTTER.search(text.lower())) for text in captions)


def shop_facts(titles: Mapping[Path, str], references: Mapping[Path, Sequence[str]], table: Path) -> dict[str, float]:
    """The shares of titles that have each fact right and wrong, and the net, in which a wrong one counts twice.

    A title is wrong if it names a value that neither the catalogue nor the shop's own title has for the product.
    """
    rows = _catalogue(table)
    known, found = [image for image in titles if image.name in rows], dict[str, float]()
    for fact in _FACTS:
        forms = _forms(rows, fact)
        right = wrong = 0
        for image in known:
            true = rows[image.name][fact].lower()
            named, allowed = _named(titles[image], forms), _named(" ".join([true, *references[image]]), forms)
            wrong += bool(named - allowed)
            right += true in named and named <= allowed
        found |= {f"{fact} right": right / len(known), f"{fact} wrong": wrong / len(known)}
    return {"net": sum(share * (1 if key.endswith("right") else -2) for key, share in found.items()), **found}


def fact_verdicts(title: str, image: Path, references: Sequence[str], table: Path) -> dict[str, tuple[str, bool]]:
    """For each word of the title that names a brand, a colour or a gender: which of those, and whether it is right."""
    rows, found = _catalogue(table), dict[str, tuple[str, bool]]()
    for fact in _FACTS if image.name in rows else ():
        forms = _forms(rows, fact)
        allowed = _named(" ".join([rows[image.name][fact], *references]), forms)
        for value in sorted(_named(title, forms)):
            found |= {word: (fact, value in allowed) for form in forms[value] for word in content_words(form)}
    return found


@cache
def _catalogue(table: Path) -> dict[str, dict[str, str]]:
    with table.open(encoding="utf-8", newline="") as file:
        return {Path(row["image"]).name: row for row in csv.DictReader(file)}


def _forms(rows: Mapping[str, Mapping[str, str]], fact: str) -> Mapping[str, Sequence[str]]:
    values = {row[fact].lower() for row in rows.values()} - {""}
    return _GENDERS if fact == "gender" else {value: (value,) for value in values}


def _pairs(text: str) -> set[tuple[str, str]]:
    return {pair for pair in pairwise(token_keys(text.lower())) if all(map(is_content_word, pair))}


def _named(text: str, forms: Mapping[str, Sequence[str]]) -> set[str]:
    plain = text.lower().replace("gray", "grey")
    return {value for value, own in forms.items() if any(re.search(rf"\b{re.escape(form)}\b", plain) for form in own)}


def count_errors(pairs: list[tuple[str, str]]) -> dict[str, int]:
    """From (automatic, true) captions. A claim can be checked where the true caption names exactly one alternative."""

    def matched(patterns: dict[str, str], text: str) -> set[str]:
        return {name for name, pattern in patterns.items() if re.search(pattern, text.lower())}

    counts = {"captions": len(pairs)}
    for topic, patterns in (("modality", MODALITIES), ("side", SIDES)):
        claims = [(matched(patterns, written), matched(patterns, true)) for written, true in pairs]
        checkable = [(written, true) for written, true in claims if written and len(true) == 1]
        counts[f"{topic} named"] = sum(bool(written) for written, _ in claims)
        counts[f"{topic} checkable"] = len(checkable)
        counts[f"{topic} wrong"] = sum(written != true for written, true in checkable)
    measured = [[set(re.findall(MEASUREMENT, text.lower())) for text in pair] for pair in pairs]
    counts["measurement given"] = sum(bool(written) for written, _ in measured)
    counts["measurement invented"] = sum(bool(written - true) for written, true in measured)
    return counts
