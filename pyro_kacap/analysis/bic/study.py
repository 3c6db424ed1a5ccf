"""The study's runs, and the tables and verdict that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy import stats
from tqdm import tqdm

from pyro_kacap.analysis.bic import captioner, figures, linear
from pyro_kacap.analysis.output import write_results
from pyro_kacap.data import Record
from pyro_kacap.encoders.encoders import Encoders

COUNTS = ("neurons", "parameters", "new parameters")
_TOLERANCE = 0.15  # a prediction fits if it lies in the slope's interval, widened by this share of the prediction


@dataclass(frozen=True)
class BicStudy:
    runs: pd.DataFrame  # one row for each case, output width, amount of data D and seed

    def slopes(self) -> pd.DataFrame:
        """Of (log-likelihood − ELBO) against ln D, with a 95% interval, beside half of each mean active count."""
        rows = []
        for (case, width), runs in self.runs.groupby(["case", "width"], sort=False):
            line = stats.linregress(np.log(runs.D), runs["log-likelihood"] - runs.ELBO)
            margin = line.stderr * stats.t.ppf(0.975, len(runs) - 2)
            row = {"case": case, "width": width, "slope": line.slope}
            row |= {"low": line.slope - margin, "high": line.slope + margin}
            row["decisive"] = bool(margin < abs(line.slope) / 2)  # a wide enough interval would fit anything
            for count in COUNTS:
                half = row[f"half {count}"] = runs[count].mean() / 2
                row[f"fits {count}"] = row["decisive"] and bool(abs(half - line.slope) <= margin + _TOLERANCE * half)
            rows.append(row)
        return pd.DataFrame(rows)

    def choices(self) -> pd.DataFrame:
        """The share of runs in which each criterion chooses the planted size, and the size that the ELBO chooses."""
        sizes = self.runs.filter(like="size by ").rename(columns=lambda name: name.removeprefix("size by "))
        planted = sizes.eq(self.runs.planted, axis=0).astype(float).where(self.runs.planted.notna(), axis=0)
        same = sizes.filter(like="BIC").eq(sizes.ELBO, axis=0)
        shares = pd.concat([planted.add_suffix(" = planted"), same.add_suffix(" = ELBO")], axis=1)
        return shares.groupby([self.runs.case, self.runs.width], sort=False).mean().reset_index()

    def verdict(self) -> str:
        slopes, lines = self.slopes(), []
        for slope, choice in zip(slopes.to_dict("records"), self.choices().to_dict("records"), strict=True):
            fits = " and ".join(count for count in COUNTS if slope[f"fits {count}"]) or "no count"
            finding = f"fits {fits}" if slope["decisive"] else "is too uncertain to judge"
            halves = ", ".join(f"{count} {slope[f'half {count}']:.1f}" for count in COUNTS)
            lines.append(
                f"{slope['case']}, width {slope['width']}: slope {slope['slope']:.1f} ({slope['low']:.1f} to "
                f"{slope['high']:.1f}) {finding} (halves: {halves}). The ELBO's size is the neuron BIC's in "
                f"{choice['BIC by neurons = ELBO']:.0%} of runs, and the parameter BIC's in "
                f"{choice['BIC by parameters = ELBO']:.0%}."
            )
        neurons, parameters = (int(slopes[f"fits {count}"].sum()) for count in COUNTS[:2])
        judged = int(slopes.decisive.sum())
        extent = "holds only in part" if 0 < neurons < judged else "holds" if neurons else "does not hold"
        lines.append(
            f"Theorem 1 {extent if judged else 'is not judged'}: it says that the ELBO lies ½ ln D below the best "
            f"log-likelihood for each activated neuron. Of {judged} decisive settings, that fits the slope in "
            f"{neurons}, and counting parameters in {parameters}."
        )
        return "\n".join(lines)

    def plot_penalties(self) -> Figure:
        return figures.plot_penalties(self.runs)

    def plot_sizes(self) -> Figure:
        return figures.plot_sizes(self.runs)

    def save(self, folder: str | Path) -> list[Path]:
        """Write the tables, the figures and the verdict. Returns the files."""
        tables = {"bic_runs": self.runs, "bic_slopes": self.slopes(), "bic_choices": self.choices()}
        plots = {"bic_penalties": self.plot_penalties(), "bic_sizes": self.plot_sizes()}
        return write_results(Path(folder), {**tables, **plots, "bic_verdict": self.verdict()})


def study_bic(
    records: Sequence[Record] = (),
    *,
    widths: Sequence[int] = (1, 4, 16),
    sizes: Sequence[int] = (50, 200, 800, 3_200, 12_800),
    repeats: int = 2,
    seed: int = 0,
    progress: bool = False,
) -> BicStudy:
    """Study a linear-Gaussian layer of each output width on each of ``sizes`` data points, ``repeats`` times.

    With ``records``, also a small captioner on subsets of them.
    """
    if repeats < 1 or min(widths, default=0) < 1 or len(set(sizes)) < 3 or min(sizes) <= linear.MEMBERS:
        raise ValueError(f"The study needs a width, a repeat, and three different sizes above {linear.MEMBERS}.")
    # Real data goes first, so that a mistake in it shows at once.
    real = captioner.runs(records, Encoders.named(None, torch.device("cpu")), seed, progress) if records else ()
    total = 2 * len(widths) * len(sizes) * repeats + captioner.SUBSETS * bool(records)
    rows = chain(real, linear.runs(widths, sizes, range(seed, seed + repeats)))
    done = list(tqdm(rows, desc="Studying", total=total, leave=False, disable=None if progress else True))
    return BicStudy(pd.DataFrame(sorted(done, key=lambda row: ("fit", "update", "captioner").index(row["case"]))))
