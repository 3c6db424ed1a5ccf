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
REVISIONS = {
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    "HuggingFaceTB/SmolVLM-500M-Instruct": "753c1752602b5e739af7a7fa6947a635051897a3",
}
_FAMILIES = {"siglip": "siglip", "idefics3": "smolvlm", "smolvlm": "smolvlm"}  # by the configuration's model_type
_FILES = {
    "siglip": ("preprocessor_config.json", "tokenizer_config.json"),
    "smolvlm": ("preprocessor_config.json", "tokenizer.json"),
    "timm": (),
}


@dataclass(frozen=True)
class Source:
    """An encoder as a stored model names it."""

    name: str
    family: str  # "siglip", "smolvlm" or "timm"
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


def is_on_this_machine(name: str) -> bool:
    return bool(_local_folder(name) or _cached_revision(name))


def can_download(name: str) -> bool:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json", revision=REVISIONS.get(name)), timeout=5)
    except Exception:  # the hub client passes on the errors of whichever HTTP library it uses
        return False
    return True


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
        raise ModelError(f"The encoder {name} is no SigLIP, SmolVLM or timm model; choose one that is.")
    for filename in (WEIGHTS, *_FILES[family]):
        _file(name, filename)
    if family == "siglip":  # SigLIP 2 has Gemma's tokenizer
        _file(
            name, "tokenizer.json" if b"Gemma" in _file(name, "tokenizer_config.json").read_bytes() else "spiece.model"
        )
    return config_file.parent, family


def _local_folder(name: str) -> Path | None:
    root = os.environ.get("KACAP_ENCODERS")
    folders = [*([Path(root, name.rpartition("/")[2])] if root else []), *([Path(name)] * Path(name).is_absolute())]
    return next(filter(Path.is_dir, folders), None)


def _cached_revision(name: str) -> str | None:
    """A copy of the main branch counts too, since a machine may have gone offline with one."""
    from huggingface_hub import try_to_load_from_cache

    revisions = (REVISIONS.get(name, "main"), "main")
    return next((r for r in revisions if isinstance(try_to_load_from_cache(name, WEIGHTS, revision=r), str)), None)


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
        if filename == WEIGHTS:
            logger.info("Downloading %s; this happens once.", name)
        return Path(hf_hub_download(name, filename, revision=revision))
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
