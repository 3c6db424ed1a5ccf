"""The models that ship with kacap, and what descends from them. Asking about them loads no torch."""

import json
from pathlib import Path
from typing import Any

from pyro_kacap import settings
from pyro_kacap.errors import KacapError
from pyro_kacap.learning import descriptions


def folder(name: str) -> Path:
    if name not in settings.STARTERS:
        raise KacapError(f"The starters are {', '.join(map(repr, settings.STARTERS))}, not {name!r}.")
    return settings.STARTERS[name]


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
