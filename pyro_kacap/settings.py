"""What a user can choose: a starter, a decoder, a format to export, and the settings of a fit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from pyro_kacap.errors import KacapError

STARTER_FOLDER = Path(__file__).parent / "starter"
STARTERS = {"vlm": STARTER_FOLDER / "vlm", "vlm-small": STARTER_FOLDER / "vlm-small", "mc3": STARTER_FOLDER}
DEFAULT_STARTER = "vlm"
DEFAULT_BACKBONE = "HuggingFaceTB/SmolVLM-500M-Instruct"
SMALL_BACKBONE = "HuggingFaceTB/SmolVLM-256M-Instruct"  # of vlm-small
DEFAULT_ENCODER = "google/siglip-base-patch16-224"
# Each ``model_type`` of transformers that the vlm decoder can be put into, with its file in ``encoders/backbones``.
BACKBONE_FAMILIES = {"idefics3": "smolvlm", "smolvlm": "smolvlm", "qwen3_vl": "qwen3_vl"}
# The one registry of decoders. They are named and not imported, so that listing them loads no torch.
DECODERS = {
    "mc3": "pyro_kacap.decoding.mc3.decoder:MC3Decoder",
    "insertion": "pyro_kacap.decoding.insertion.decoder:InsertionDecoder",
    "vlm": "pyro_kacap.decoding.vlm.decoder:VlmDecoder",
}


class ExportFormat(NamedTuple):
    title: str
    file: str = ""  # the usual name of its one file. The suffix of ``--out`` can choose it
    writer: str = ""  # a function of ``data/writers.py``


_EXPORT_FORMATS = {
    "txt": ExportFormat("a .txt beside each image"),
    "xmp": ExportFormat("an .xmp beside each image"),
    "csv": ExportFormat("CSV", "captions.csv", "write_csv"),
    "xlsx": ExportFormat("an Excel workbook", "captions.xlsx", "write_workbook"),
    "hf": ExportFormat("Hugging Face metadata.jsonl", "metadata.jsonl", "write_hugging_face"),
    "coco": ExportFormat("COCO JSON", "captions.json", "write_coco"),
}

# A fit that starts from a model cannot change these settings.
KEPT_FROM_START = (
    "priors",
    "expandable_units",
    "expandable_tokens",
    "multiplicative_residual",
    "width",
    "layers",
    "units",
    "pseudo_tokens",
)
_DEFAULT_GAUSSIAN_KL = {"fan-in": 0.011, "paper": 1.0}


def decoder_names() -> tuple[str, ...]:
    """What ``FitSettings.decoder`` can be."""
    return tuple(DECODERS)


def export_formats() -> dict[str, ExportFormat]:
    """What the ``format`` of an export can be."""
    return _EXPORT_FORMATS


class _DefaultInt(int):
    """A number that nobody chose, so that it can be told from an equal one that somebody did."""


class _DefaultFloat(float):
    """The same, for a rate."""


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """Training settings, then the network's shape. A fit that starts from a model keeps that model's shape.

    A size or rate that is left out is fitted to the decoder and the data. One that is given is used as it is.
    """

    decoder: str | None = None  # one of DECODERS. None: see ``Captioner.fit``
    distil: bool = False  # also learn the captions that the model which the fit starts from writes
    epochs: int | None = None  # None: chosen from the amount of data
    seed: int = 0
    priors: str = "fan-in"  # "paper": N(0, 1) weights under the mean-field guide of Eq. 14
    gaussian_kl: float | None = None  # weight of the Gaussians' KL. None: the default for these priors
    mask_kl: float = 1.0  # weight of the sticks' and masks' KL
    concentration: float | None = None  # the IBP's α. None: that of the model that the fit starts from, or 1
    batch_size: int = _DefaultInt(96)
    learning_rate: float = _DefaultFloat(1.5e-3)

    expandable_units: bool = True  # False: ordinary feed-forward layers
    expandable_tokens: bool = True  # False: no pseudo-tokens
    multiplicative_residual: bool = False  # Eq. 9 as printed
    width: int = _DefaultInt(256)
    layers: int = _DefaultInt(3)
    units: int = _DefaultInt(512)
    pseudo_tokens: int = _DefaultInt(48)

    def __post_init__(self) -> None:
        if self.decoder not in (None, *DECODERS):
            raise KacapError(f"The decoder is {' or '.join(map(repr, DECODERS))}, not {self.decoder!r}.")
        if self.priors not in _DEFAULT_GAUSSIAN_KL:
            raise KacapError(f"The priors are 'fan-in' or 'paper', not {self.priors!r}.")
        sizes = ("epochs", "batch_size", "width", "layers", "units", "pseudo_tokens")
        for name in (*sizes, "gaussian_kl", "mask_kl", "concentration", "learning_rate"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise KacapError(f"The setting {name} must be a number above 0, not {value}.")
        if self.width % 4:
            raise KacapError(f"The width is shared by four attention heads, so use a multiple of 4, not {self.width}.")
        if not 0 <= self.seed < 2**63:
            raise KacapError(f"The seed must lie between 0 and 2**63 - 1, not {self.seed}.")

    def left_out(self, name: str) -> bool:
        return isinstance(getattr(self, name), _DefaultInt | _DefaultFloat)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Other values for what was left out, which still counts as left out."""
        left = {name: type(getattr(self, name))(value) for name, value in defaults.items() if self.left_out(name)}
        return replace(self, **left)

    @property
    def gaussian_weight(self) -> float:
        return _DEFAULT_GAUSSIAN_KL[self.priors] if self.gaussian_kl is None else self.gaussian_kl
