"""The number format in which an image encoder runs. Features of different precisions are cached apart."""

import os

import torch

from pyro_kacap.devices import uses_bfloat16
from pyro_kacap.encoders import int8
from pyro_kacap.errors import KacapError


def image_precision(family: str, device: torch.device, wanted: str | None = None) -> str:
    """The fastest that this encoder and device allow, unless ``wanted`` or KACAP_PRECISION names another."""
    allowed = {
        "int8": family == "siglip" and device.type == "cpu" and int8.works_here(),
        "bfloat16": uses_bfloat16(device),
        "float32": True,
    }
    choices = [name for name, possible in allowed.items() if possible]
    wanted = wanted or os.environ.get("KACAP_PRECISION") or choices[0]
    if wanted not in choices:
        raise KacapError(f"This encoder cannot run in '{wanted}' here; set KACAP_PRECISION to {' or '.join(choices)}.")
    return wanted
