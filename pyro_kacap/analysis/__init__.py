"""Tables and figures of a model's masks, and the study of Theorem 1. Each function returns its frame or figure."""

from pyro_kacap.analysis.bic import BicStudy, study_bic
from pyro_kacap.analysis.mask_figures import (
    plot_counts,
    plot_grid,
    plot_probabilities,
    plot_terms,
    plot_training,
    plot_versions,
    plot_words,
)
from pyro_kacap.analysis.masks import (
    active_counts,
    counts_across_versions,
    counts_over_training,
    mask_probabilities,
    terms_over_update,
    word_masks,
)

__all__ = [
    "BicStudy",
    "active_counts",
    "counts_across_versions",
    "counts_over_training",
    "mask_probabilities",
    "plot_counts",
    "plot_grid",
    "plot_probabilities",
    "plot_terms",
    "plot_training",
    "plot_versions",
    "plot_words",
    "study_bic",
    "terms_over_update",
    "word_masks",
]
