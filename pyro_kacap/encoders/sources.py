"""Finding an encoder's files: in a local folder, in the Hugging Face cache, or on the hub."""

import hashlib
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from pyro_kacap.errors import ModelError

logger = logging.getLogger(__name__)

WEIGHTS = "model.safetensors"
_SIGLIP_FILES = ("preprocessor_config.json", "tokenizer_config.json", "special_tokens_map.json", "spiece.model")


@dataclass(frozen=True)
class Source:
    """An encoder as a stored model names it."""

    name: str
    family: str  # "siglip" or "timm"
    fingerprint: str

    @classmethod
    def find(cls, name: str) -> "Source":
        name = _full_name(name)
        folder, family = _fetch(name)
        return cls(name, family, _fingerprint(folder / WEIGHTS))

    def folder(self) -> Path:
        folder, _ = _fetch(self.name)
        if _fingerprint(folder / WEIGHTS) != self.fingerprint:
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
    if config.get("model_type") != "siglip" and "architecture" not in config:
        raise ModelError(f"The encoder {name} is neither a SigLIP nor a timm model; choose one that is.")
    family = "siglip" if config.get("model_type") == "siglip" else "timm"
    for filename in (WEIGHTS, *(_SIGLIP_FILES if family == "siglip" else ())):
        _file(name, filename)
    return config_file.parent, family


def _file(name: str, filename: str) -> Path:
    short_name = name.rpartition("/")[2]
    root = os.environ.get("KACAP_ENCODERS")
    for folder in [*([Path(root, short_name)] if root else []), *([Path(name)] if Path(name).is_absolute() else [])]:
        if folder.is_dir():
            if not (folder / filename).is_file():
                raise ModelError(f"The encoder folder {folder} has no {filename}; copy all of the encoder's files.")
            return folder / filename

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        # The cache comes first, so that a machine without a network never waits for one.
        if isinstance(cached := try_to_load_from_cache(name, filename), str):
            return Path(cached)
        if filename == WEIGHTS:
            logger.info("Downloading the encoder %s; this happens once.", name)
        return Path(hf_hub_download(name, filename))
    except Exception as error:  # the hub client passes on the errors of whichever HTTP library it uses
        raise ModelError(
            f"The encoder {name} could not be downloaded ({type(error).__name__}); check its name and the network, "
            f"or copy its files into DIR/{short_name} and set KACAP_ENCODERS=DIR."
        ) from error


def _fingerprint(weights: Path) -> str:
    """A hash of 256 evenly spread blocks. Other weights differ throughout, and hashing them all would take seconds."""
    size = weights.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with weights.open("rb") as file:
        for block in range(256):
            file.seek(size * block // 256)
            digest.update(file.read(4096))
    return digest.hexdigest()[:32]
