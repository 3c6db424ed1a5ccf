"""The figures of support, each beside its rivals."""

import random
from collections.abc import Iterator
from statistics import fmean

import pandas as pd
from scipy.stats import kendalltau

from benchmarks.common import area_under_roc
from benchmarks.truth.support.words import Words
from pyro_kacap.decoding.support import checked_supports, own_logits
from pyro_kacap.models.support import Calibration, Evidence, Weights
from pyro_kacap.results import stand_out

Rows = Iterator[list[str]]
_MOVED, _DRAWS, _ROWS = 0.05, 200, 1_000
_CAPTION = ["image", "text"]


def swapped(words: Words, count: int) -> Rows:
    table = _checked(words.swapped(count), words.weights)
    pairs = table[table.pair]
    kinds = ", ".join(f"{kind} {_area(part):.2f}" for kind, part in pairs.groupby("kind"))
    yield [f"a swapped word, {len(pairs) // 2} pairs: AUROC", f"{_area(pairs):.2f} ({kinds})"]
    marked = (fmean(part.marked) for part in (pairs[~pairs.true], table[table.kind == "whole"]))
    yield ["marked: of the swapped words, and of the words of true captions", ", ".join(f"{s:.0%}" for s in marked)]
    whole, moved = ([*_confidences(table[table.kind == kind])] for kind in ("whole", "moved"))
    rng, few = random.Random(0), round(_MOVED * _ROWS)

    def caught() -> float:
        rows = [(c, True) for c in rng.choices(moved, k=few)] + [(c, False) for c in rng.choices(whole, k=_ROWS - few)]
        return sum(is_moved for _, is_moved in sorted(rows)[: _ROWS // 10]) / few

    yield ["moved captions that are in the first tenth", f"{fmean(caught() for _ in range(_DRAWS)):.0%}"]


def shop(words: Words, count: int) -> Rows:
    [field] = words.captioner._posterior.fields.values()
    table = _own(words.own(count), words.weights, field.calibration)
    facts = table[table.kind != "other"]
    entropy, cosine = (area_under_roc(values, facts.true) for values in (-facts.entropy, facts.cosine))
    rivals = f"entropy {entropy:.2f}, SigLIP {cosine:.2f}"
    yield [f"{len(facts)} facts, {(~facts.true).sum()} of them wrong: AUROC", f"{_area(facts):.2f} ({rivals})"]
    near = facts[facts.support.between(0.85, 0.95)]
    yield [f"right, of the {len(near)} with a support of .85 to .95", f"{near.true.mean():.0%}"]


def labelled(words: Words, writer: str) -> Rows:
    table = _own(words.labelled(writer), words.weights, Calibration())
    captions = table.groupby(["image", "text"])
    faulty = (~captions.true.all())[_confidences(table).sort_values(ascending=False).index]
    pointed = [not own.nsmallest(2, "support").true.all() for _, own in captions if not own.true.all()]
    yield [f"{len(table)} words, {(~table.true).sum()} of them false: AUROC", f"{_area(table):.2f}"]
    marked = (fmean(table[table.true == true].marked) for true in (False, True))
    yield ["marked: of the false words, and of the true", ", ".join(f"{share:.0%}" for share in marked)]
    yield [f"faulty, of {len(faulty)} captions", f"{faulty.mean():.0%}"]
    yield ["one less their mean confidence", f"{1 - _confidences(table).mean():.0%}"]
    yield ["faulty, of the most confident third", f"{faulty.iloc[: len(faulty) // 3].mean():.0%}"]
    yield ["a false word is among the two least supported", f"{sum(pointed)} of {len(pointed)}"]


def rated(words: Words, count: int) -> Rows:
    table = _checked(words.rated(count).assign(kind="rated"), words.weights)
    captions = table.groupby(["image", "text"])[["rating", "match"]].mean()
    ours, cosine = (kendalltau(by, captions.rating, variant="c")[0] for by in (_confidences(table), captions.match))
    yield [f"{len(captions)} rated captions: Kendall's tau-c", f"{ours:.2f} (SigLIP's cosine {cosine:.2f})"]


def _own(table: pd.DataFrame, weights: Weights, calibration: Calibration) -> pd.DataFrame:
    support = calibration.applied(own_logits(_evidence(table), weights)).sigmoid().numpy()
    captions = table.assign(support=support).groupby(_CAPTION).support
    marked = captions.transform(lambda own: stand_out([*own])).astype(bool)
    return table.assign(support=support, confidence=captions.transform("prod"), marked=marked)


def _checked(table: pd.DataFrame, weights: Weights) -> pd.DataFrame:
    def judged(words: pd.DataFrame) -> pd.DataFrame:
        supports, chance = checked_supports(_evidence(words), weights)
        return words.assign(support=supports, confidence=chance, marked=stand_out(supports))

    return pd.concat(judged(words) for _, words in table.groupby([*_CAPTION, "kind"]))


def _evidence(table: pd.DataFrame) -> list[Evidence]:
    return [Evidence(*row) for row in table[[*Evidence._fields]].to_numpy(float).tolist()]


def _confidences(table: pd.DataFrame) -> pd.Series:
    return table.groupby(_CAPTION).confidence.first()


def _area(table: pd.DataFrame) -> float:
    return area_under_roc(table.support, table.true)
