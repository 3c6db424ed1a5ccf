"""Writing an analysis to a folder."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure


def write_results(folder: Path, results: Mapping[str, pd.DataFrame | Figure | str]) -> list[Path]:
    """Tables become CSV, figures PNG and the rest plain text, each under its name."""
    folder.mkdir(parents=True, exist_ok=True)
    files = []
    for name, result in results.items():
        if isinstance(result, pd.DataFrame):
            result.to_csv(file := folder / f"{name}.csv", index=False)
        elif isinstance(result, Figure):
            result.savefig(file := folder / f"{name}.png", dpi=110)
        else:
            (file := folder / f"{name}.txt").write_text(result + "\n", "utf-8")
        files.append(file)
    return files
