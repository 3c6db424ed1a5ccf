"""Measuring versions: their scores on captioned images, and the tables and figures of their masks."""

import logging
import random
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from pyro_kacap.data import Record
from pyro_kacap.errors import DataError, KacapError
from pyro_kacap.evaluation import report, simulated_keywords
from pyro_kacap.evaluation.coco_results import read_results
from pyro_kacap.evaluation.report import Item
from pyro_kacap.results import Evaluation
from pyro_kacap.workspace.results import Version, plural
from pyro_kacap.workspace.storage import feedback
from pyro_kacap.workspace.storage.identity import identify
from pyro_kacap.workspace.storage.store import Store

log = logging.getLogger(__name__)


def score_results(records: Sequence[Record], results: Path) -> Evaluation:
    items = report.items_of(records)
    captions = read_results(results, items)
    if len(captions) < len(items):
        log.info("%s covers %s of the %s; those are scored.", results, len(captions), plural(len(items), "image"))
    numbers = sorted(captions)
    return report.evaluate([items[i] for i in numbers], [captions[i] for i in numbers], None, taught=0)


def score_versions(
    store: Store,
    versions: Sequence[Version],
    source: Path,
    records: Sequence[Record],
    split: str,
    keywords: int,
    seed: int,
    device: str,
    progress: bool,
) -> Evaluation:
    """The first version is scored, and compared with the second if there is one."""
    chosen = _in_split(records, split, source)
    items, rng = report.items_of(chosen), random.Random(seed)
    for item in items:
        item.keywords = simulated_keywords(item.references[0], keywords, rng)
        rng.shuffle(item.keywords)

    written = [_captions(store, version, items, device, progress) for version in versions]
    readable = [i for i in range(len(items)) if all(i in captions for captions in written)]
    if not readable:
        raise DataError(f"None of the images of {source} could be read; check them and try again.")
    items = [items[i] for i in readable]
    if taught := _count_taught(store, versions, source, chosen, items):
        log.warning(
            "The model has learned from %s of these %s, so the scores flatter it.", taught, plural(len(items), "image")
        )
    ours, *rival = ([captions[i] for i in readable] for captions in written)
    return report.evaluate(items, ours, rival[0] if rival else None, taught)


def write_mask_analysis(store: Store, version: Version, out: Path) -> list[Path]:
    from pyro_kacap import analysis  # loads torch, which scoring a file of results does not need
    from pyro_kacap.analysis.output import write_results

    captioner, stored = store.load(version, "cpu"), [other for other in store.versions() if not other.pruned]
    counts, training = analysis.active_counts(captioner), analysis.counts_over_training(captioner)
    masks = analysis.mask_probabilities(captioner)
    versions = analysis.counts_across_versions((other.number, store.load(other, "cpu")) for other in stored)
    # If the parent was pruned, the grid starts from the fit, which pruning keeps.
    earlier = [other for other in stored if other.number in (version.parent, version.fitted) and other != version]
    before, after = (store.load(earlier[-1], "cpu"), captioner) if earlier else (captioner, None)
    tables = {"counts": counts, "training": training, "versions": versions, "probabilities": masks}
    figures = {
        "counts": analysis.plot_counts(counts),
        "training": analysis.plot_training(training),
        "versions": analysis.plot_versions(versions),
        "probabilities": analysis.plot_probabilities(masks),
        "grid": analysis.plot_grid(before, after),
    }
    if not (terms := analysis.terms_over_update(captioner)).empty:
        tables["terms"], figures["terms"] = terms, analysis.plot_terms(terms)
    if not (words := analysis.word_masks(captioner)).empty:
        tables["words"], figures["words"] = words, analysis.plot_words(words)
    return write_results(out, tables) + write_results(out, figures)


def _in_split(records: Sequence[Record], split: str, source: Path) -> Sequence[Record]:
    present = sorted({record.split for record in records if record.split})
    if split == "all":
        return records
    if not present:
        log.info("%s has no splits, so all of it is scored.", source)
        return records
    if split not in present:
        raise DataError(f"{source} has no {split} split; give --split one of {', '.join(present)} or all.")
    return [record for record in records if record.split == split]


def _captions(store: Store, version: Version, items: list[Item], device: str, progress: bool) -> dict[int, str]:
    results = store.load(version, device).caption_many(
        ((item.image, item.keywords) for item in items), uncertainty=False
    )
    captions = {}
    for i, result in enumerate(tqdm(results, total=len(items), unit="image", leave=False, disable=not progress)):
        if isinstance(result, KacapError):
            log.warning("Left out: %s", result)
        else:
            captions[i] = result.text
    return captions


def _count_taught(
    store: Store, versions: Sequence[Version], source: Path, records: Sequence[Record], items: list[Item]
) -> int:
    """Images that were learned as feedback, or that a version was fitted on from this same file."""
    with store.reading() as db:
        digests = {digest for version in versions for digest in feedback.learned_digests(db, version.number)}
    fits = [version for version in store.versions() if version.number in {scored.fitted for scored in versions}]
    fitted: set[Path] = set()
    if any(Path(fit.details["data"]).resolve() == source.resolve() for fit in fits if "data" in fit.details):
        fitted = {record.image for record in records if record.split in ("train", None)}
    return sum(item.image in fitted or (bool(digests) and identify(store, item.image) in digests) for item in items)
