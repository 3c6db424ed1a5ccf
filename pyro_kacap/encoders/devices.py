"""Where, and in what precision, the networks run."""

import logging
import os
from functools import cache

import torch

from pyro_kacap.encoders import int8
from pyro_kacap.errors import KacapError

log = logging.getLogger(__name__)


def resolve_device(name: str | torch.device) -> torch.device:
    """The name "auto" stands for a GPU if there is one that works, and otherwise for the CPU."""
    if name == "auto":
        return _best_device()
    try:
        device = torch.device(name)
        if device == torch.device("cuda") and "LOCAL_RANK" in os.environ:  # torchrun: a GPU for each process
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise KacapError(f"PyTorch cannot use the device '{name}' here; choose cpu, or a GPU that it sees.") from error
    return device


@cache
def _best_device() -> torch.device:
    if found := torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None:
        try:
            device = resolve_device(found.type)
        except KacapError:
            log.warning("PyTorch sees a %s device, but cannot compute on it.", found.type)
        else:
            log.info("Running on the GPU (%s); `--device cpu` chooses the CPU.", device)
            return device
    log.info("Running on the CPU.")
    return torch.device("cpu")


def uses_bfloat16(device: torch.device) -> bool:
    """Only CPUs with bfloat16 instructions gain by it. The others emulate it, several times slower than float32."""
    wide = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"  # a user can switch that off
    return wide and bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())  # PyTorch has no public test


def has_amx() -> bool:
    return bool(getattr(torch.cpu, "_is_amx_tile_supported", bool)())


def fast_precision(device: torch.device) -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=uses_bfloat16(device))


def image_precision(family: str, device: torch.device, wanted: str | None = None) -> str:
    """The fastest that this encoder and device allow, unless ``wanted`` or KACAP_PRECISION names another."""
    allowed = {
        "int8": family != "timm" and device.type == "cpu" and int8.works_here(),
        "bfloat16": uses_bfloat16(device),
        "float32": True,
    }
    choices = [name for name, possible in allowed.items() if possible]
    # AMX multiplies so fast that rounding the inputs to int8 takes longer than it saves.
    on_amx = family == "smolvlm" and allowed["bfloat16"] and has_amx()
    wanted = wanted or os.environ.get("KACAP_PRECISION") or ("bfloat16" if on_amx else choices[0])
    if wanted not in choices:
        raise KacapError(f"This encoder cannot run in '{wanted}' here; set KACAP_PRECISION to {' or '.join(choices)}.")
    return wanted
