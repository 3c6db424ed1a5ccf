"""A decoder that is one class and one entry in the registry. It writes the keywords, and then the likeliest word."""

from dataclasses import dataclass, replace
from typing import ClassVar

import pytest
import torch
from click.testing import CliRunner
from toy_world import SETTINGS, balls, scans

from pyro_kacap import Captioner, Feedback, KacapError, Workspace, settings
from pyro_kacap.cli import main
from pyro_kacap.decoding import Decoder, Piece
from pyro_kacap.decoding.examples import features_of
from pyro_kacap.models import BankShape, Batch, Network
from pyro_kacap.models.layers import feed_forward

WORDS = ("red", "green", "blue", "MRI", "PET")


@dataclass(frozen=True)
class ToyBatch(Batch):
    features: torch.Tensor


class ToyNetwork(Network):
    def __init__(self, width):
        super().__init__()
        self.head = torch.nn.Linear(width, len(WORDS))

    def banks(self):
        width = self.head.in_features
        scale = torch.full((2 * width + 1,), width**-0.5)
        return {"layer0_units": BankShape(8, scale, scale, slice(width + 1, None))}

    def predict(self, batch, latents):
        return {"caption": self(batch.features, latents)[:, None]}

    def forward(self, features, latents):
        return self.head(features[:, 0] + feed_forward(features[:, 0], latents.banks["layer0_units"]))


class ToyDecoder(Decoder):
    name, vocabulary = "toy", WORDS
    stored_names: ClassVar = {"output": "head"}

    @classmethod
    def new_network(cls, corpus, router, encoders, settings, start, progress):
        return ToyNetwork(corpus[0].features.shape[1])

    def description(self):
        return {"width": self.network.head.in_features}

    @classmethod
    def empty_network(cls, description, encoders):
        return ToyNetwork(description["width"])

    def batcher(self, corpus, unaided):
        def batch(examples, total, rng, field=0):
            actions = torch.tensor([[WORDS.index(example.tokens[1])] for example in examples])
            return ToyBatch(actions, torch.ones(actions.shape), total, field, features_of(examples))

        return batch

    def search(self, requests, search):
        best = self.network(torch.stack([request.features for request in requests]), self.mean(search.field)).argmax(1)
        return [
            [[*(Piece(keyword, True, 0) for keyword in request.pending), Piece(WORDS[word], False, 1, 0.5)]]
            for request, word in zip(requests, best, strict=True)
        ]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(settings.DECODERS, "toy", f"{__name__}:ToyDecoder")


def test_it_is_fitted_updated_saved_and_loaded_like_the_others(records, tmp_path):
    def words(captioner, pairs):
        return [captioner.caption(image).text for image, _ in pairs]

    fitted = Captioner.fit(records, settings=replace(SETTINGS, decoder="toy"))
    assert words(fitted, balls(3, seed=1)) == ["Red", "Green", "Blue"]
    assert fitted.caption(records[0].image, "zebu").text == "Zebu red"
    assert words(fitted, scans(2, seed=1)) != ["MRI", "PET"]

    taught = fitted.update([Feedback(image, caption=caption) for image, caption in scans(8, seed=0)])
    taught.save(tmp_path / "model")
    loaded = Captioner.load(tmp_path / "model")
    assert words(loaded, scans(2, seed=1) + balls(3, seed=1)) == ["MRI", "PET", "Red", "Green", "Blue"]
    assert loaded.report == taught.report

    Workspace(tmp_path / "workspace").import_model(tmp_path / "model")
    for command, expected in ((["caption", str(records[1].image)], "Green\n"), (["info"], "version 1")):
        assert expected in CliRunner().invoke(main, [*command, "--workspace", tmp_path / "workspace"]).stdout
    with pytest.raises(KacapError, match="cannot start from a toy model"):
        Captioner.fit(records, settings=replace(SETTINGS, decoder="mc3"), start=loaded)
