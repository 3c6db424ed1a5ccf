"""Finding an encoder's files: in a local folder, in the Hugging Face cache, or on the hub."""

import hashlib
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from pyro_kacap.errors import ModelError
from pyro_kacap.settings import BACKBONE_FAMILIES

logger = logging.getLogger(__name__)

WEIGHTS, SHARDS = "model.safetensors", "model.safetensors.index.json"
REVISIONS = {
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    "HuggingFaceTB/SmolVLM-500M-Instruct": "753c1752602b5e739af7a7fa6947a635051897a3",
    "HuggingFaceTB/SmolVLM2-500M-Video-Instruct": "4cde9d208e19519c36917aa170fffc7e381aa0ad",
}
_FAMILIES = {"siglip": "siglip", **BACKBONE_FAMILIES}  # by the configuration's model_type
_FILES = {"siglip": ("preprocessor_config.json", "tokenizer_config.json"), "timm": ()}
_BACKBONE_FILES = ("preprocessor_config.json", "tokenizer.json")


@dataclass(frozen=True)
class Source:
    """An encoder as a stored model names it."""

    name: str
    family: str  # "siglip", "timm", or a family of backbones
    fingerprint: str

    @property
    def is_backbone(self) -> bool:
        return self.family not in _FILES

    @classmethod
    def find(cls, name: str) -> "Source":
        name = _full_name(name)
        folder, family = _fetch(name)
        return cls(name, family, _fingerprint(folder))

    def folder(self) -> Path:
        folder, _ = _fetch(self.name)
        if _fingerprint(folder) != self.fingerprint:
            raise ModelError(
                f"The weights in {folder} are not those of the {self.name} that this model was fitted with; "
                "point KACAP_ENCODERS at a copy of the original, or fit again."
            )
        return folder


def _full_name(name: str) -> str:
    if Path(name).is_dir():
        return str(Path(name).resolve())
    if "/" in name:
        return name
    import timm

    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:
        config = None
    if config is None or not config.hf_hub_id:
        raise ModelError(f"There is no encoder called '{name}'; name a SigLIP or timm model, or a folder holding one.")
    return str(config.hf_hub_id)


def _fetch(name: str) -> tuple[Path, str]:
    config_file = _file(name, "config.json")
    try:
        config = dict(json.loads(config_file.read_text("utf-8")))
    except (ValueError, TypeError) as error:
        raise ModelError(f"{config_file} is damaged; download the encoder {name} again.") from error
    family = _FAMILIES.get(str(config.get("model_type")), "timm")
    if family == "timm" and "architecture" not in config:
        raise ModelError(
            f"The encoder {name} is of the type {config.get('model_type')!r}, which kacap cannot read; "
            f"choose a SigLIP or timm model, or for the vlm decoder one of the types {', '.join(BACKBONE_FAMILIES)}."
        )
    for filename in (*_FILES.get(family, _BACKBONE_FILES), *_weight_files(name, config_file.parent)):
        _file(name, filename)
    if family == "siglip":  # SigLIP 2 has Gemma's tokenizer
        _file(
            name, "tokenizer.json" if b"Gemma" in _file(name, "tokenizer_config.json").read_bytes() else "spiece.model"
        )
    return config_file.parent, family


def _weight_files(name: str, folder: Path) -> list[str]:
    """A large model comes in shards, which an index lists."""
    if not (folder / SHARDS).is_file():
        try:
            return [_file(name, WEIGHTS).name]
        except ModelError as error:
            try:
                _file(name, SHARDS)
            except ModelError:
                raise error from None
    return sorted({*shards_in(folder).values()})


def shards_in(folder: Path) -> dict[str, str]:
    """The file that each tensor is in; empty if all are in one."""
    try:
        shards = json.loads((folder / SHARDS).read_bytes())["weight_map"] if (folder / SHARDS).is_file() else {}
        return {tensor: Path(file).name for tensor, file in shards.items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{folder / SHARDS} is damaged; download the encoder again.") from error


def _local_folder(name: str) -> Path | None:
    root = os.environ.get("KACAP_ENCODERS")
    folders = [*([Path(root, name.rpartition("/")[2])] if root else []), *([Path(name)] * Path(name).is_absolute())]
    return next(filter(Path.is_dir, folders), None)


def _cached_revision(name: str) -> str | None:
    """A copy of the main branch counts too, since a machine may have gone offline with one."""
    from huggingface_hub import try_to_load_from_cache

    revisions = (REVISIONS.get(name, "main"), "main")
    cached = (
        r for r in revisions for f in (WEIGHTS, SHARDS) if isinstance(try_to_load_from_cache(name, f, revision=r), str)
    )
    return next(cached, None)


def _file(name: str, filename: str) -> Path:
    short_name = name.rpartition("/")[2]
    if folder := _local_folder(name):
        if not (folder / filename).is_file():
            raise ModelError(f"The encoder folder {folder} has no {filename}; copy all of the encoder's files.")
        return folder / filename

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        # The cache comes first, so that a machine without a network never waits for one.
        revision = _cached_revision(name) or REVISIONS.get(name)
        if isinstance(cached := try_to_load_from_cache(name, filename, revision=revision), str):
            return Path(cached)
        if filename.endswith(".safetensors"):
            logger.info("Downloading %s; this happens once.", name)
        return Path(hf_hub_download(name, filename, revision=revision))
    except Exception as error:  # the hub client passes on the errors of whichever HTTP library it uses
        raise ModelError(
            f"The encoder {name} could not be downloaded ({type(error).__name__}); check its name and the network, "
            f"or copy its files into DIR/{short_name} and set KACAP_ENCODERS=DIR."
        ) from error


def _fingerprint(folder: Path) -> str:
    """A hash of 256 evenly spread blocks. Other weights differ throughout, and hashing them all would take seconds."""
    digest = hashlib.sha256()
    for name in sorted({*shards_in(folder).values()}) or [WEIGHTS]:
        digest.update(str(size := (folder / name).stat().st_size).encode())
        with (folder / name).open("rb") as file:
            for block in range(256):
                file.seek(size * block // 256)
                digest.update(file.read(4096))
    return digest.hexdigest()[:32]
