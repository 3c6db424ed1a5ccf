"""The models that ship with kacap, and what descends from them. Asking about them loads no torch."""

import json
import logging
from pathlib import Path
from typing import Any

from pyro_kacap import settings
from pyro_kacap.encoders import sources
from pyro_kacap.errors import KacapError
from pyro_kacap.learning import descriptions

logger = logging.getLogger(__name__)


def folder(name: str) -> Path:
    if name not in settings.STARTERS:
        raise KacapError(f"The starters are {', '.join(map(repr, settings.STARTERS))}, not {name!r}.")
    return settings.STARTERS[name]


def default() -> str:
    """What a new workspace begins with."""
    backbone = settings.DEFAULT_BACKBONE
    if sources.is_on_this_machine(backbone) or not sources.is_on_this_machine(settings.DEFAULT_ENCODER):
        return "vlm"
    if sources.can_download(backbone):
        return "vlm"
    name = "vlm-small" if sources.is_on_this_machine(settings.SMALL_BACKBONE) else "mc3"
    logger.warning(
        "%s is not on this machine and cannot be downloaded, so %s; "
        "copy it into KACAP_ENCODERS and run `kacap use vlm`.",
        backbone,
        "the small starter is used, which knows only everyday photos and is for research only"
        if name == "mc3"
        else "the smaller vlm-small is used",
    )
    return name


def name_of(model: Path) -> str | None:
    """The starter that this folder is a copy of."""
    checksum = descriptions.read(model)["weights_sha256"]
    return next(
        (n for n, own in settings.STARTERS.items() if descriptions.read(own)["weights_sha256"] == checksum), None
    )


def sources_of(description: dict[str, Any]) -> list[dict[str, str]]:
    """The name, terms and credit of what a stored model descends from.

    Older models do not say. One that descends from the small starter has that one's words first, in their order.
    """
    if (stated := description["about"].get("fit", {}).get("sources")) is not None:
        return stated
    small = json.loads((settings.STARTER_FOLDER / "model.json").read_bytes())
    descends = description.get("words", [])[: len(small["words"])] == small["words"]
    return small["about"]["fit"]["sources"] if descends else []
