"""Bringing measurements of any depth into the 256 levels of a picture. A missing value is NaN, and becomes black."""

import numpy as np

NO_DATA = 1e30  # survey rasters mark empty cells with the largest float
_HOT = 1.5  # single pixels do not count if they widen the range by more than this factor
_DARK = 0.25  # colour that stays below this share of its type's range is 10- to 14-bit data, or a reflectance


def as_floats(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    return np.where(np.abs(values) < NO_DATA, values, np.float32("nan"))


def value_range(values: np.ndarray) -> tuple[float, float]:
    """From the lowest to the highest, but for hot and dead pixels: those that no block of four bears out."""
    if np.isnan(values).all():
        return 0.0, 1.0
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    block = [values[:-1, :-1], values[:-1, 1:], values[1:, :-1], values[1:, 1:]]
    if np.isnan(least := np.minimum.reduce(block)).all():
        return low, high
    floor, ceiling = float(np.nanmin(np.maximum.reduce(block))), float(np.nanmax(least))
    return (floor, ceiling) if 0 < _HOT * (ceiling - floor) < high - low else (low, high)


def to_bytes(values: np.ndarray, window: tuple[float, float] | None = None) -> np.ndarray:
    """Map ``window``, by default the values' own range, onto 0-255."""
    values = as_floats(values)
    low, high = window or value_range(values)
    scaled = (values - low) / (high - low) if high > low else values * 0 + 0.5
    return np.rint(np.nan_to_num(scaled).clip(0, 1) * 255).astype(np.uint8)


def colour_bytes(values: np.ndarray, stored_as: np.dtype) -> np.ndarray:
    """As they are if they make fair use of their type's range, which for floats ends at 1. Otherwise stretched."""
    white = float(np.iinfo(stored_as).max) if stored_as.kind in "iu" else 1.0
    low, high = value_range(values := as_floats(values))
    as_stored = stored_as == np.uint8 or (low >= 0 and _DARK * white <= high <= white)
    return to_bytes(values, (0, white) if as_stored else (low, high))
