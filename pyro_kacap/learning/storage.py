"""A model as a folder: ``model.json`` and ``weights.safetensors``. Loading one runs none of its contents."""

import hashlib
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from pyro_kacap.decoding import Decoder, Posterior, decoder_class
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.encoders.sources import Source
from pyro_kacap.errors import ModelError
from pyro_kacap.fields.field import TaughtField, unnamed
from pyro_kacap.fields.router import Router
from pyro_kacap.guides import BankGuide, CaptionGuide, WordGuide
from pyro_kacap.learning import descriptions, starters
from pyro_kacap.learning.descriptions import DESCRIPTION, ERASED, WEIGHTS
from pyro_kacap.learning.facts import with_facts
from pyro_kacap.models import BankPrior, CaptionModel, Tempering, WordPrior
from pyro_kacap.settings import DECODERS
from pyro_kacap.text.vocabulary import SPECIAL_NAMES

FORMAT_VERSION = 3
_THRESHOLDS = ("familiar_above", "oddness_weight", "typical_above")

# Each tensor's stored name, which never changes, and its attribute, which may. A * is a bank or a layer.
# A decoder has such a table for its network, whose stored names follow "network.".
_GUIDE_AND_PRIOR = {
    "guide.layers.*.loc": "guide.layers.*.loc",
    "guide.layers.*.log_scale": "guide.layers.*.log_scale",
    "guide.layers.*.log_stick_a": "guide.layers.*.log_stick_a",
    "guide.layers.*.log_stick_b": "guide.layers.*.log_stick_b",
    "guide.layers.*.mask_logit": "guide.layers.*.mask_logit",
    "guide.words.loc": "guide.words.loc",
    "guide.words.log_scale": "guide.words.log_scale",
    "prior.*.stick_a": "banks.*.stick_a",
    "prior.*.stick_b": "banks.*.stick_b",
    "owner.*": "banks.*.owner",
    "owner.words": "words.owner",
    "taught_words": "words.word",
}
_ROUTER = {
    "atlas.feature_mean": "feature_mean",
    "atlas.feature_scale": "feature_scale",
    "atlas.landmarks": "landmarks",
    "atlas.fields": "fields",
    "atlas.sentences": "sentences",
}


def save_model(folder: Path, posterior: Posterior, about: dict[str, Any]) -> None:
    """``about`` is the record of how the model was made."""
    encoders = posterior.decoder.encoders
    about = {"image_encoder": asdict(encoders.images), "word_encoder": asdict(encoders.words), **about}
    description, tensors = _flatten(posterior)
    weights = safetensors.torch.save(tensors)
    header = {"format": FORMAT_VERSION, "weights_sha256": hashlib.sha256(weights).hexdigest()}
    text = descriptions.encoded({**header, "about": about, **description}, folder / DESCRIPTION)
    if folder.exists() and any(folder.iterdir()):
        raise ModelError(f"{folder} is not empty; save the model to a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / WEIGHTS).write_bytes(weights)
    (folder / DESCRIPTION).write_bytes(text)


def load_model(folder: Path, device: torch.device) -> tuple[Posterior, dict[str, Any]]:
    if not (folder / DESCRIPTION).is_file():
        raise ModelError(f"{folder} holds no {DESCRIPTION}; name a folder that kacap saved a model in.")
    try:
        description = descriptions.read(folder)
        if description["format"] > FORMAT_VERSION or description["decoder"] not in DECODERS:
            raise ModelError(f"The model in {folder} is in a newer format than this kacap reads; upgrade kacap.")
        descriptions.check_header(folder / WEIGHTS)
        weights = (folder / WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise ValueError("its weights do not match their checksum")
        tensors, about = safetensors.torch.load(weights), dict(description["about"])
        about["fit"]["sources"] = starters.sources_of(description)
        if description["format"] == 1:
            description, tensors = _in_format_2(description, tensors)
        if description["format"] <= 2:
            description, tensors = _in_format_3(description, tensors)
        encoders = Encoders(Source(**about["image_encoder"]), Source(**about["word_encoder"]), device)
        return with_facts(_assemble(*_without_erased_words(description, tensors), encoders)), about
    except (
        FileNotFoundError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        raise damaged(folder, error) from error


def damaged(folder: Path, error: Exception) -> ModelError:
    reason = str(error).partition("\n")[0]
    return ModelError(f"The model in {folder} is damaged ({reason}); restore it from a copy, or roll back.")


def as_stored(posterior: Posterior) -> Posterior:
    """What saving and loading would give, so that a model captions alike before and after."""
    return _assemble(*_flatten(posterior), posterior.decoder.encoders)


def _in_format_2(description: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """In format 1 every stick was Beta(1, 1), the router used the network's scaling, and fields were only numbers."""
    sizes = {name.split(".")[1]: len(owner) for name, owner in tensors.items() if name.startswith("owner.layer")}
    sticks = {f"prior.{bank}.stick_{part}": torch.ones(size) for bank, size in sizes.items() for part in "ab"}
    atlas = {f"atlas.{name}": tensors[f"network.{name}"] for name in ("feature_mean", "feature_scale")}
    atlas["atlas.sentences"] = torch.zeros(0, 1)
    numbers = sorted({*tensors["atlas.fields"].tolist(), *tensors["owner.words"].tolist()} - {0})
    fields = [{"number": number, "name": unnamed(number), "captions": [], "weak": []} for number in numbers]
    lessons = {f"lesson.{number}": torch.zeros(0, 1, 1) for number in numbers}
    return description | {"fields": fields}, tensors | sticks | atlas | lessons


def _in_format_3(description: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """In format 2 a pretrained decoder's field had a row of offsets for copying from its lesson, and no facts."""
    fields = [each | {"diffuse": each["number"] in description["diffuse_fields"]} for each in description["fields"]]
    if "network.lexicon.meanings" not in tensors:
        tensors = tensors | {name: tensors[name][:0] for name in ("owner.words", "taught_words")}
        tensors |= {name: tensors[name][:0, :2] for name in ("guide.words.loc", "guide.words.log_scale")}
    # Of the earlier models, only those that were fitted on no image, as vlm-small was, are known to write full stops.
    return description | {"fields": fields, "closed": not tensors["atlas.feature_mean"].any()}, tensors


def _without_erased_words(
    description: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Only words that updates added are ever erased. A small decoder has a meaning and offsets for each."""
    if ERASED not in (words := description.get("words", ())):
        return description, tensors
    description = description | {"words": [word for word in words if word != ERASED]}
    if (meanings := tensors.get("network.lexicon.meanings")) is None:
        return description, tensors
    kept = torch.tensor([word != ERASED for word in (*SPECIAL_NAMES, *words)])
    rows, numbers = kept[tensors["taught_words"]], kept.cumsum(0) - 1
    changed = {name: tensors[name][rows] for name in ("owner.words", "guide.words.loc", "guide.words.log_scale")}
    changed |= {"taught_words": numbers[tensors["taught_words"][rows]], "network.lexicon.meanings": meanings[kept]}
    return description | {"architecture": description["architecture"] | {"words": int(kept.sum())}}, tensors | changed


def _flatten(posterior: Posterior) -> tuple[dict[str, Any], dict[str, Tensor]]:
    decoder, router = posterior.decoder, posterior.router
    fields = {number: field.stored() for number, field in posterior.fields.items()}
    description = {
        "decoder": decoder.name,
        "tempering": asdict(decoder.model.tempering),
        **{name: getattr(router, name) for name in _THRESHOLDS},
        "longest_caption": posterior.longest_caption,
        "capitalized": posterior.capitalized,
        "closed": posterior.closed,
        "race_terms": sorted(posterior.race_terms),
        "narrow_fields": sorted(router.narrow_fields),
        "landmark_identities": router.identities,
        "fields": [{"number": n, **asdict(posterior.summary(n)), **own} for n, (own, _) in fields.items()],
        **decoder.description(),
    }
    tensors = _tensors(decoder) | {stored: getattr(router, attribute) for stored, attribute in _ROUTER.items()}
    tensors |= {f"lesson.{number}": field.lesson.features for number, field in posterior.fields.items()}
    tensors |= {f"field.{n}.{name}": value for n, (_, own) in fields.items() for name, value in own.items()}
    return description, {name: compact(tensor) for name, tensor in tensors.items()}


def _tensors(decoder: Decoder) -> dict[str, Tensor]:
    """By their stored names."""
    model, own = decoder.model, dict[str, Tensor]()
    for name, prior in model.banks.items():
        own |= {f"banks.{name}.{part}": getattr(prior, part) for part in ("stick_a", "stick_b", "owner")}
    own |= decoder.guide.state_dict(prefix="guide.") | {
        "words.owner": model.words.owner,
        "words.word": model.words.word,
    }
    network = model.network.state_dict()
    return {_stored_name(path, _GUIDE_AND_PRIOR): tensor for path, tensor in own.items()} | {
        f"network.{_stored_name(path, decoder.stored_names)}": tensor for path, tensor in network.items()
    }


def _stored_name(path: str, table: dict[str, str]) -> str:
    """What follows an entry may only be torch's own names inside a layer or a ``Sequential``."""
    for stored, attribute in table.items():
        if found := re.fullmatch(re.escape(attribute).replace(r"\*", r"(\w+)") + r"([.\d]+(?:weight|bias)|)", path):
            return (stored.replace("*", "{}") + "{}").format(*found.groups())
    raise NotImplementedError(f"The tensor {path} has no stored name; add it to the table.")


def compact(tensor: Tensor) -> Tensor:
    dtype = torch.float16 if tensor.is_floating_point() and tensor.dim() > 1 else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True).contiguous()


def _assemble(description: dict[str, Any], tensors: dict[str, Tensor], encoders: Encoders) -> Posterior:
    """The model gets the stick-breaking prior back: all that it learned, by fit and by update, is in the guide."""
    kind, tempering = decoder_class(description["decoder"]), Tempering(**description["tempering"])
    with torch.random.fork_rng([]):  # initialising the layers must not move the caller's random state
        network = kind.empty_network(description, encoders)
    priors = {
        name: BankPrior(len(tensors[f"owner.{name}"]), bank.prior_scale) for name, bank in network.banks().items()
    }
    words = WordPrior(tensors["taught_words"], tensors["owner.words"], network.word_width)
    banks = {name: BankGuide(*prior.loc.shape) for name, prior in priors.items()}
    guide = CaptionGuide(banks, WordGuide(*words.loc.shape), tempering)
    decoder = kind(CaptionModel(network, priors, words, tempering), guide, encoders)
    for name, tensor in _tensors(decoder).items():
        if tensor.shape != tensors[name].shape:
            raise ValueError(f"{name} has the wrong shape")
        tensor.copy_(tensors[name])
    summary: dict[str, Any] = {name: float(description[name]) for name in _THRESHOLDS}
    for name, attribute in _ROUTER.items():
        summary[attribute] = tensors[name].float() if tensors[name].is_floating_point() else tensors[name]
    summary["identities"] = tuple(map(str, description.get("landmark_identities", ())))  # formats 1 and 2 have none
    fields = {}
    for stored in description["fields"]:
        start = f"field.{(number := int(stored['number']))}."
        own = {name.removeprefix(start): value for name, value in tensors.items() if name.startswith(start)}
        fields[number] = TaughtField.of(number, stored, tensors[f"lesson.{number}"], own)
    return Posterior(
        decoder,
        Router(narrow_fields=frozenset(map(int, description["narrow_fields"])), **summary),
        int(description["longest_caption"]),
        bool(description["capitalized"]),
        fields,
        bool(description.get("closed")),
        frozenset(map(str, description.get("race_terms", ()))),
    )
