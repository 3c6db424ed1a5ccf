"""A model as a folder: ``model.json`` and ``weights.safetensors``. Loading one runs none of its contents."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from pyro_kacap.errors import ModelError
from pyro_kacap.guides import BankGuide, CaptionGuide, WordGuide
from pyro_kacap.models import (
    Architecture,
    BankPrior,
    Tempering,
    WordPrior,
    new_model,
    new_network,
)
from pyro_kacap.models.atlas import Atlas
from pyro_kacap.posterior import Posterior
from pyro_kacap.settings import DECODERS
from pyro_kacap.text import Vocabulary

FORMAT_VERSION = 1
_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"
_THRESHOLDS = ("familiar_above", "oddness_weight", "typical_above")


def save_model(folder: Path, posterior: Posterior, about: dict[str, Any]) -> None:
    """``about`` holds the encoders' names and fingerprints, and the record of how the model was made."""
    description, tensors = _flatten(posterior)
    weights = safetensors.torch.save(tensors)
    header = {"format": FORMAT_VERSION, "weights_sha256": hashlib.sha256(weights).hexdigest()}
    if folder.exists() and any(folder.iterdir()):
        raise ModelError(f"{folder} is not empty; save the model to a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _WEIGHTS).write_bytes(weights)
    (folder / _DESCRIPTION).write_text(json.dumps({**header, "about": about, **description}, indent=1), "utf-8")


def load_model(folder: Path) -> tuple[Posterior, dict[str, Any]]:
    if not (folder / _DESCRIPTION).is_file():
        raise ModelError(f"{folder} holds no {_DESCRIPTION}; name a folder that kacap saved a model in.")
    try:
        description = json.loads((folder / _DESCRIPTION).read_text("utf-8"))
        if description["format"] > FORMAT_VERSION or description["decoder"] not in DECODERS:
            raise ModelError(f"The model in {folder} is in a newer format than this kacap reads; upgrade kacap.")
        weights = (folder / _WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise ValueError("its weights do not match their checksum")
        return _assemble(description, safetensors.torch.load(weights)), dict(description["about"])
    except (FileNotFoundError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise damaged(folder, error) from error


def damaged(folder: Path, error: Exception) -> ModelError:
    reason = str(error).partition("\n")[0]
    return ModelError(f"The model in {folder} is damaged ({reason}); restore it from a copy, or roll back.")


def as_stored(posterior: Posterior) -> Posterior:
    """What saving and loading would give, so that a model captions alike before and after."""
    return _assemble(*_flatten(posterior)).to(posterior.device)


def _flatten(posterior: Posterior) -> tuple[dict[str, Any], dict[str, Tensor]]:
    model = posterior.model
    shape = asdict(model.network.architecture)
    description = {
        "decoder": shape.pop("decoder"),
        "architecture": shape,
        "tempering": asdict(model.tempering),
        **{name: getattr(posterior.atlas, name) for name in _THRESHOLDS},
        "longest_caption": posterior.longest_caption,
        "capitalized": posterior.capitalized,
        "narrow_fields": sorted(posterior.atlas.narrow_fields),
        "diffuse_fields": sorted(posterior.diffuse_fields),
        "words": posterior.vocabulary.words,
    }
    tensors = {
        **model.network.state_dict(prefix="network."),
        **posterior.guide.state_dict(prefix="guide."),
        **{f"owner.{name}": prior.owner for name, prior in model.banks.items()},
        "owner.words": model.words.owner,
        "taught_words": model.words.word,
        "atlas.landmarks": posterior.atlas.landmarks,
        "atlas.fields": posterior.atlas.fields,
    }
    return description, {name: _compact(tensor) for name, tensor in tensors.items()}


def _compact(tensor: Tensor) -> Tensor:
    dtype = torch.float16 if tensor.is_floating_point() and tensor.dim() > 1 else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True).contiguous()


def _assemble(description: dict[str, Any], tensors: dict[str, Tensor]) -> Posterior:
    """The model gets the original prior back: all that it learned, by fit and by update, is in the guide."""

    def under(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

    shape = Architecture(decoder=description["decoder"], **description["architecture"])
    tempering = Tempering(**description["tempering"])
    vocabulary = Vocabulary(description["words"])
    if len(vocabulary) != shape.words:
        raise ValueError("its vocabulary does not match its weights")
    with torch.random.fork_rng([]):  # initialising the layers must not move the caller's random state
        network = new_network(shape)
    network.load_state_dict(under("network."))
    priors, guides = {}, {}
    for name, (kind, _) in shape.banks().items():
        owner = tensors[f"owner.{name}"]
        priors[name] = BankPrior(len(owner), shape.prior_scale(kind))
        priors[name].owner.copy_(owner)
        guides[name] = BankGuide(*priors[name].loc.shape)
    words = WordPrior(tensors["taught_words"], tensors["owner.words"], shape.width)
    guide = CaptionGuide(guides, WordGuide(*words.loc.shape), tempering)
    guide.load_state_dict(under("guide."))
    atlas = Atlas(
        landmarks=tensors["atlas.landmarks"].float(),
        fields=tensors["atlas.fields"],
        narrow_fields=frozenset(map(int, description["narrow_fields"])),
        **{name: float(description[name]) for name in _THRESHOLDS},
    )
    return Posterior(
        new_model(network, priors, words, tempering).eval(),
        guide,
        vocabulary,
        atlas,
        int(description["longest_caption"]),
        bool(description["capitalized"]),
        frozenset(map(int, description["diffuse_fields"])),
    )
