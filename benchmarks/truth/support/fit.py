"""The weights of ``models/support.py``, by logistic regression."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from benchmarks.simulation import Study
from benchmarks.truth.support.words import Words
from pyro_kacap.models.support import Evidence, Weights

_FALSE_SHARE = 0.05  # of the words that people and other models write, as far as support assumes
_MOVED_SHARE = 0.15  # of their captions. It is set high, since another image's caption is worse than one wrong word
_RIDGE = 2.0
_AGAINST, _FREE = ("choice", "place", "strangeness", "untaught"), ("constant", "taught")
_SWAPPED = {("flickr8k", 0): 50, ("paintings", 0): 40, ("fashion", 0): 25, ("birds", 60): 20, ("fashion", 150): 30}
_SHOP, _TITLES, _LISTED = ("fashion", 150), 100, 15
_SLOW = ("lift", "match")  # they take time, and add little for the model's own words
_OF_WORDING = ("likely", "rivalry", "choice", "place")  # a field's wording is not the bare backbone's


def weights(study: Study, starter: str) -> Weights:
    sets = {lesson: Words(study, starter, *lesson) for lesson in _SWAPPED}
    untaught, shop = sets["flickr8k", 0], sets[_SHOP].own(_TITLES)
    given = pd.concat([sets[key].swapped(count).assign(set=str(key)) for key, count in _SWAPPED.items()])
    captions = given.groupby(["set", "image", "text", "kind"])[[*Evidence._fields]].mean().reset_index()
    alone = pd.concat([untaught.labelled("keywords"), *(words.listed(_LISTED) for words in sets.values())])
    return Weights(
        own=_fitted(untaught.labelled(starter), _SLOW),
        taught=_fitted(shop[(shop.kind != "other") & (shop.taught > 0)], [*_SLOW, *_OF_WORDING, "taught"]),
        given=_fitted(given[given.kind != "moved"], ["place", "match", "answers"], _FALSE_SHARE),
        belongs=_fitted(captions.assign(true=captions.kind != "moved"), ["place", "choice"], _MOVED_SHARE),
        moved=_fitted(given[given.kind == "moved"], ["place", "match", "answers"]),
        alone=_fitted(alone, ["place", "answers"]),
    )


def _fitted(words: pd.DataFrame, unused: Collection[str], false_share: float | None = None) -> Evidence:
    """Each weight keeps the sign that its evidence means, since a few hundred false words cannot settle one."""
    inputs, sign = words[[*Evidence._fields]].to_numpy(float), 2 * words.true.to_numpy(float) - 1
    scale, false = inputs.std(0), np.mean(sign < 0)
    counts = np.where(sign < 0, (false_share or false) / false, (1 - (false_share or false)) / (1 - false))

    def loss(weights: np.ndarray) -> float:
        return counts @ np.logaddexp(0, -sign * (inputs @ weights)) + _RIDGE * np.square(weights * scale).sum()

    def bounds(name: str) -> tuple[float | None, float | None]:
        return (
            (0, 0)
            if name in unused
            else (None, None)
            if name in _FREE
            else (None, 0)
            if name in _AGAINST
            else (0, None)
        )

    found = minimize(loss, np.zeros(len(scale)), bounds=[*map(bounds, Evidence._fields)], options={"ftol": 1e-12})
    return Evidence(*(found.x.round(2) + 0.0).tolist())
