"""A taught field by itself: renamed, dropped, or in a safetensors file that another model can take in."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from pyro_kacap import settings
from pyro_kacap.decoding import Decoder, Example, Posterior
from pyro_kacap.errors import KacapError, ModelError
from pyro_kacap.feedback import field_name
from pyro_kacap.fields.field import TaughtField
from pyro_kacap.guides.inheritance import without_field
from pyro_kacap.learning import descriptions
from pyro_kacap.learning.facts import with_facts
from pyro_kacap.learning.storage import compact, load_model
from pyro_kacap.learning.svi import seeded
from pyro_kacap.text.style import Style
from pyro_kacap.text.tokens import token_key, token_keys

FORMAT_VERSION = 2
_LARGEST_FILE = 2**30
_OF_MEMBERS = ("loc", "log_scale", "log_stick_a", "log_stick_b", "mask_logit")  # stored names, and the guide's
_OF_WORDS = ("loc", "log_scale")


def renamed(posterior: Posterior, field: int, name: str) -> Posterior:
    others = {number: each for number, each in posterior.fields.items() if number != field}
    return posterior.with_field(replace(posterior.fields[field], name=_unused(name, replace(posterior, fields=others))))


def with_settings(posterior: Posterior, name: str, instruction: str | None, max_chars: int | None) -> Posterior:
    """A field of that name is begun if there is none, so that the settings hold from its first lesson on."""
    name, number = field_name(name), max(posterior.fields, default=0) + 1
    old = next((field for field in posterior.fields.values() if field.name == name), TaughtField(number, name))
    most, text = (
        old.max_chars if max_chars is None else max_chars,
        old.instruction if instruction is None else instruction,
    )
    kept = Style.of(max_chars=most or None, instruction=text)
    return posterior.with_field(replace(old, instruction=kept.instruction, max_chars=kept.max_chars))


def without(posterior: Posterior, field: int) -> Posterior:
    decoder = posterior.decoder
    return replace(
        posterior,
        decoder=type(decoder)(*without_field(decoder.model, decoder.guide, field), decoder.encoders),
        router=posterior.router.without(field),
        fields={number: each for number, each in posterior.fields.items() if number != field},
    )


def write(file: Path, posterior: Posterior, field: int, training: dict[str, Any]) -> None:
    decoder, router, lesson = posterior.decoder, posterior.router, posterior.fields[field].lesson
    (rows, with_offsets), (stored, tensors) = _word_rows(decoder, field), posterior.fields[field].stored()
    tensors |= {"landmarks": router.landmarks[router.fields == field], "lesson": lesson.features}
    tensors |= {f"words.{part}": getattr(decoder.guide.words, part)[rows] for part in _OF_WORDS}
    for name, bank in decoder.guide.banks.items():
        tensors |= {f"{name}.{part}": getattr(bank, part)[_members(decoder, name, field)] for part in _OF_MEMBERS}
    used = {*with_offsets, *(key for caption in lesson.captions for key in token_keys(caption))}
    description = {
        "base": _base(decoder, training),
        **stored,
        "words": [word for word in decoder.words if token_key(word) in used],
        "with_offsets": with_offsets,
        "landmark_identities": router.identities_in(field),
        "longest_caption": posterior.longest_caption,
        "narrow": field in router.narrow_fields,
    }
    tensors, text = (
        {name: compact(tensor) for name, tensor in tensors.items()},
        descriptions.encoded(description, file).decode(),
    )
    header = {"kacap_field": str(FORMAT_VERSION), "description": text, "sha256": _checksum(text, tensors)}
    contents = safetensors.torch.save(tensors, header)
    try:
        with file.open("xb") as out:
            out.write(contents)
    except OSError as error:
        raise KacapError(
            f"{file} cannot be written ({error.strerror}); name a new file in a folder that exists."
        ) from error


def read(file: Path, posterior: Posterior, name: str | None, training: dict[str, Any]) -> Posterior:
    try:
        if file.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is larger than 1 GB")
        descriptions.check_header(file)
        with safetensors.safe_open(file, "pt") as opened:
            header, tensors = opened.metadata() or {}, {key: opened.get_tensor(key) for key in opened.offset_keys()}
        if int(header["kacap_field"]) > FORMAT_VERSION:
            raise ModelError(f"The field in {file} is in a newer format than this kacap reads; upgrade kacap.")
        if header["sha256"] != _checksum(header["description"], tensors):
            raise ValueError("it does not match its checksum")
        description = json.loads(header["description"])
        if description["base"] != _base(posterior.decoder, training):
            starter = _starter_with(description["base"])
            taught, remedy = (
                (f"the {starter} starter", f"`kacap use {starter}`")
                if starter
                else ("another fitted model", "`kacap import`")
            )
            raise ModelError(
                f"The field in {file} was taught to {taught}; start from that one with {remedy}, "
                "or move the lessons with `kacap feedback export`."
            )
        description["name"] = _unused(description["name"] if name is None else name, posterior)
        return with_facts(_with_field(posterior, description, tensors))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        reason = str(error).partition("\n")[0]
        raise ModelError(
            f"{file} cannot be read as a field ({reason}); name a file from `kacap fields export`."
        ) from error


@torch.no_grad()
def _with_field(old: Posterior, description: dict[str, Any], tensors: dict[str, Tensor]) -> Posterior:
    """The decoder grows as for an update, and the file's values take the place of training."""
    field = max(old.fields, default=0) + 1
    wake = {name: len(tensors[f"{name}.loc"]) for name in old.decoder.guide.banks}
    # A weak label also has words that the field has no offsets for.
    places, known = {key: i for i, key in enumerate(description["with_offsets"])}, set(old.decoder.words)
    with seeded(0):
        needed = (word for word in description["words"] if token_key(word) in places or word not in known)
        words = Example(np.zeros(0), (), tuple(needed))
        decoder = old.decoder.grown([words], field, old.decoder.model.tempering, wake, False)
    for name, bank in decoder.guide.banks.items():
        members = _members(decoder, name, field)
        for part in _OF_MEMBERS:
            getattr(bank, part)[members] = tensors[f"{name}.{part}"].to(bank.loc)
    rows, keys = _word_rows(decoder, field)
    rows, keys = rows[[i for i, key in enumerate(keys) if key in places]], [key for key in keys if key in places]
    for part in _OF_WORDS if keys else ():
        values = tensors[f"words.{part}"][[places[key] for key in keys]]
        getattr(decoder.guide.words, part)[rows] = values.to(decoder.guide.words.loc)
    identities = [*map(str, description.get("landmark_identities", ()))]  # format 1 has none
    router = old.router.with_images(tensors["landmarks"].float(), field, identities)
    return replace(
        old,
        decoder=decoder,
        router=replace(router, narrow_fields=router.narrow_fields.union([field] * description["narrow"])),
        longest_caption=max(old.longest_caption, description["longest_caption"]),
        fields={**old.fields, field: TaughtField.of(field, description, tensors["lesson"], tensors)},
    )


def _unused(name: str, posterior: Posterior) -> str:
    if (name := field_name(name)) in (field.name for field in posterior.fields.values()):
        raise KacapError(f"The model already has a field called {name!r}; choose another name, or drop that one.")
    return name


def _members(decoder: Decoder, bank: str, field: int) -> Tensor:
    return (decoder.guide.banks[bank].active & (decoder.model.banks[bank].owner == field)).nonzero()[:, 0]


def _word_rows(decoder: Decoder, field: int) -> tuple[Tensor, list[str]]:
    """The field's rows of ``words.offsets``, and their words. Another model may number those differently."""
    rows = (decoder.model.words.owner == field).nonzero()[:, 0]
    return rows, [token_key(decoder.vocabulary[word]) for word in decoder.model.words.word[rows].tolist()]


def _base(decoder: Decoder, training: dict[str, Any]) -> str:
    """What identifies the fitted model under the fields."""
    fitted = {name: compact(bank.loc[_members(decoder, name, 0)]) for name, bank in decoder.guide.banks.items()}
    return _checksum(json.dumps([decoder.name, decoder.encoders.fingerprint, training["epochs"]]), fitted)


def _starter_with(base: str) -> str | None:
    for name, folder in settings.STARTERS.items():
        starter, about = load_model(folder, torch.device("cpu"))  # which needs no backbone
        if _base(starter.decoder, about["fit"]) == base:
            return name
    return None


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()
