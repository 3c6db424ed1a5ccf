"""Tables of a model's masks. ``kind`` is "units" (feed-forward) or "tokens" (pseudo-tokens)."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import pandas as pd
import torch

from pyro_kacap.errors import KacapError
from pyro_kacap.fields.field import Facts
from pyro_kacap.guides import CaptionGuide
from pyro_kacap.models import CaptionModel
from pyro_kacap.results import UpdateReport


class Trained(Protocol):
    """What the analyses read of a ``Captioner``."""

    training: dict[str, Any]
    report: UpdateReport | None

    @property
    def model(self) -> CaptionModel: ...

    @property
    def guide(self) -> CaptionGuide: ...

    @property
    def facts(self) -> Mapping[str, Facts]: ...


Versions = Mapping[Any, Trained] | Iterable[tuple[Any, Trained]]


@torch.no_grad()
def mask_probabilities(trained: Trained) -> pd.DataFrame:
    """One row for each member.

    ``probability`` is q(mask = 1). ``prior`` is the expected π of Eq. 4 under the prior's sticks, and ``sticks`` the
    same under the learned ones. ``field`` is 0 unless an update woke the member.
    """
    if not trained.guide.banks:
        raise KacapError("This model was fitted without expandable layers, so it has no masks; choose another version.")
    frames = []
    for name, bank in trained.guide.banks.items():
        prior = trained.model.banks[name]
        columns = {
            "member": torch.arange(len(bank.active)),
            "probability": bank.mask_logit.sigmoid(),
            "active": bank.active,
            "field": prior.owner,
            "prior": (prior.stick_a / (prior.stick_a + prior.stick_b)).double().cumprod(0),
            "sticks": (bank.log_stick_a - bank.log_stick_b).sigmoid().double().cumprod(0),
        }
        frames.append(pd.DataFrame(_place(name) | {key: value.cpu().numpy() for key, value in columns.items()}))
    return pd.concat(frames, ignore_index=True)


def active_counts(trained: Trained) -> pd.DataFrame:
    """For each layer and kind: its members, the active ones, those that updates woke, and those between 0.1 and 0.9."""
    masks = mask_probabilities(trained)
    masks = masks.assign(
        members=1, woken=masks.active & (masks.field > 0), undecided=masks.probability.between(0.1, 0.9)
    )
    return masks.groupby(["kind", "layer"], as_index=False)[["members", "active", "woken", "undecided"]].sum()


@torch.no_grad()
def word_masks(trained: Trained) -> pd.DataFrame:
    """A row for each word of each field, commonest first. It is ``active`` if it has weights of its own."""
    rows = [
        (name, word, probability, probability > 0.5)
        for name, facts in trained.facts.items()
        for word, probability in zip(facts.words, facts.guide.own.mask_logit.sigmoid().tolist(), strict=True)
    ]
    return pd.DataFrame(rows, columns=["field", "word", "probability", "active"])


def counts_over_training(trained: Trained) -> pd.DataFrame:
    """The active members after each epoch of the fit that the model descends from."""
    rows = [
        {"epoch": number, **_place(name), "active": count}
        for number, epoch in enumerate(trained.training["epochs"], 1)
        for name, count in epoch["active"].items()
    ]
    return pd.DataFrame(rows, columns=["epoch", "layer", "kind", "active"])


def terms_over_update(trained: Trained) -> pd.DataFrame:
    """The terms of the negative ELBO for one example, at each step of the update that made the model, if one did."""
    terms = pd.DataFrame(list(trained.report.elbo_terms) if trained.report else [])
    return terms.set_axis(terms.index + 1).reset_index(names="step")


def counts_across_versions(versions: Versions) -> pd.DataFrame:
    """``active_counts`` of each named model that has masks. Pairs may come lazily, to keep one model in memory."""
    pairs = versions.items() if isinstance(versions, Mapping) else versions
    frames = [active_counts(trained).assign(version=name) for name, trained in pairs if trained.guide.banks]
    if not frames:
        raise KacapError("None of these models has masks; give at least one with expandable layers.")
    counts = pd.concat(frames, ignore_index=True)
    return counts[["version", *counts.columns[:-1]]]


def _place(bank: str) -> dict[str, Any]:
    layer, kind = bank.removeprefix("layer").split("_")
    return {"layer": int(layer), "kind": kind}
