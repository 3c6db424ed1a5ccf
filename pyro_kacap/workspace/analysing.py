"""The tables and figures of a version's masks."""

from pathlib import Path

from pyro_kacap import analysis
from pyro_kacap.analysis.files import write_results
from pyro_kacap.workspace.entries import Version
from pyro_kacap.workspace.store import Store


def write_mask_analysis(store: Store, version: Version, out: Path) -> list[Path]:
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
    return write_results(out, tables) + write_results(out, figures)
