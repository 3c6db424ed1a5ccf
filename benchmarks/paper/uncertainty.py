"""Whether the starter's uncertainty is calibrated, how much of it is epistemic, and whether it flags wrong words."""

from pathlib import Path

import click
import torch
from torch import Tensor

from benchmarks.common import area_under_roc, markdown
from benchmarks.simulation import Study
from pyro_kacap.analysis.output import legend_below, panels, series
from pyro_kacap.decoding import Request
from pyro_kacap.decoding.decoder import POSTERIOR_SAMPLES, entropy
from pyro_kacap.decoding.mc3.decoder import MC3Decoder
from pyro_kacap.models.model import pad_rows
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import token_key, token_keys
from pyro_kacap.text.vocabulary import END, STRANGER

_BINS, _CHUNK = 10, 25


@torch.no_grad()
def read(study: Study, requests: list[Request], sentences: list[tuple[str, ...]]) -> dict[str, Tensor]:
    """For each word of each sentence, given the words before it. A word outside the vocabulary is never right."""
    decoder, parts = study.starter.decoder, []
    assert isinstance(decoder, MC3Decoder)
    for start in range(0, len(requests), _CHUNK):
        rows = [list(map(decoder.network.vocabulary.id, words)) for words in sentences[start : start + _CHUNK]]
        actions, real = pad_rows(rows, END), pad_rows([[True] * len(row) for row in rows], False)
        prompt = decoder.prompt(requests[start : start + _CHUNK])
        context = decoder.network.read(prompt, decoder.mean(0))
        logits = decoder.network(
            decoder.under_samples(context, 0, range(len(rows))), actions.repeat(POSTERIOR_SAMPLES, 1)
        )
        samples = logits.unflatten(0, (POSTERIOR_SAMPLES, -1))[:, real].softmax(-1)
        at_mean = decoder.network(context, actions)[real].softmax(-1)
        average, words = samples.mean(0), actions[real]
        part = {"total": entropy(average), "epistemic": entropy(average) - entropy(samples).mean(0)}
        part["improbability"] = 1 - at_mean.gather(1, words[:, None])[:, 0]
        for name, probabilities in (("samples", average), ("mean", at_mean)):
            part[f"{name} confidence"], guess = probabilities.max(-1)
            part[f"{name} right"] = ((guess == words) & (words != STRANGER)).float()
        parts.append(part)
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def reliability(words: dict[str, Tensor], name: str) -> Tensor:
    """(bins, 3): the mean confidence, the accuracy, and the share of the words."""
    confidence, right = words[f"{name} confidence"], words[f"{name} right"]
    bins = (confidence * _BINS).long().clamp_max(_BINS - 1)
    return torch.tensor(
        [[x.mean() for x in (confidence[bins == b], right[bins == b], 1.0 * (bins == b))] for b in bins.unique()]
    )


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The PNG to write.")
def main(data: Path, out: Path) -> None:
    study = Study(data, Path(), "test")
    figure, [[axes]] = panels(1, 1, 5, 3.6)
    axes.plot([0, 1], [0, 1], color="0.75", label="calibrated")
    table: dict[str, list[str]] = {"": []}
    for number, name in enumerate(("flickr8k", "ucm", "medpix")):
        truth = study.truth(name)
        features = study.encoders.features(list(truth)).complete()
        requests = [Request(features[[i]][0]) for i in range(len(truth))]
        given = read(study, requests, [token_keys(references[0]) for references in truth.values()])
        bins = {kind: reliability(given, kind) for kind in ("samples", "mean")}
        axes.plot(*bins["samples"][:, :2].T, label=name, **series(number))

        found = study.starter.complete(requests, 4)
        sentences = [tuple(token_key(word.text) for word in best.words) for best, *_ in found]
        written = read(study, requests, sentences)
        known = [{key for text in references for key in token_keys(text)} for references in truth.values()]
        content = torch.tensor([is_content_word(key) for sentence in sentences for key in sentence])
        wrong = torch.tensor([key not in keys for s, keys in zip(sentences, known, strict=True) for key in s])[content]
        values: dict[str, Tensor | float] = {
            "next word right": given["samples right"].mean(),
            "calibration error": (bins["samples"][:, 0] - bins["samples"][:, 1]).abs() @ bins["samples"][:, 2],
            "the same at the posterior mean": (bins["mean"][:, 0] - bins["mean"][:, 1]).abs() @ bins["mean"][:, 2],
            "entropy of a written word, nats": written["total"].mean(),
            "its epistemic share": written["epistemic"].sum() / written["total"].sum(),
            "content words in no reference": wrong.float().mean(),
            **{
                f"AUROC for those, by {label}": area_under_roc(written[key][content].tolist(), wrong.tolist())
                for key, label in {
                    "total": "entropy",
                    "epistemic": "its epistemic part",
                    "improbability": "1 − p",
                }.items()
            },
        }
        for label, value in {"": name, **{label: f"{float(value):.3f}" for label, value in values.items()}}.items():
            table.setdefault(label, []).append(value)
    click.echo(markdown([[label, *cells] for label, cells in table.items()]))
    axes.set(xlabel="Probability of the likeliest next word", ylabel="Share of those words that are right")
    legend_below(figure)
    figure.savefig(out, dpi=110)
