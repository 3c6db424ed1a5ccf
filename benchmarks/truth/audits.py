"""Simulated audits: how often their claims hold for a reviewer who stops when it suits them, and what a bound costs."""

from itertools import count

import click
import numpy as np
from scipy.stats import beta

from benchmarks.common import markdown
from pyro_kacap.evaluation import bounds

SHARES, MOST_VERDICTS, WIDTH = (0.5, 0.7, 0.8, 0.9, 0.95), 600, 0.05
LOOKS = np.r_[1:100, 100 : MOST_VERDICTS + 1 : 10]  # the numbers of verdicts at which the reviewer may stop


def is_ever_wrong(rng: np.random.Generator, share: float) -> tuple[bool, bool]:
    """kacap's bound, and the usual exact one for a fixed number of verdicts. A reviewer might stop just then."""
    usable = np.cumsum(rng.random(MOST_VERDICTS) < share)[LOOKS - 1]
    unusable = LOOKS - usable
    ours = (bounds.between(*counts) for counts in zip(usable.tolist(), unusable.tolist(), strict=True))
    tails = np.fmin(beta.cdf(share, usable, unusable + 1), beta.sf(share, usable + 1, unusable))
    return any(not low <= share <= high for low, high in ours), bool((tails < bounds.ERROR / 2).any())


def gives_wrong_threshold(rng: np.random.Generator, share: float) -> bool:
    """The hardest case: the confidence means nothing, and the rate that is asked for is just out of reach."""
    verdicts = [*zip(rng.random(MOST_VERDICTS).tolist(), (rng.random(MOST_VERDICTS) < share).tolist(), strict=True)]
    return any(bounds.threshold_for(share + 1e-4, verdicts[:n]) is not None for n in range(50, MOST_VERDICTS + 1, 50))


def verdicts_needed(share: float) -> int:
    """For a bound that is twice ``WIDTH`` from end to end, if the sample has just that share."""
    widths = ((n, np.ptp(bounds.between(round(share * n), n - round(share * n)))) for n in count(10, 10))
    return next(n for n, width in widths if width <= 2 * WIDTH)


@click.command(help=__doc__)
@click.option("--audits", default=2_000, show_default=True, help="In all.")
def main(audits: int) -> None:
    rng, each = np.random.default_rng(0), audits // len(SHARES)
    table = [
        ["usable", "the bound always holds", "a usual bound would", "no wrong threshold", "verdicts for ±5 points"]
    ]
    for share in SHARES:
        wrong = np.array([(*is_ever_wrong(rng, share), gives_wrong_threshold(rng, share)) for _ in range(each)])
        table.append([f"{share:.0%}", *(f"{1 - mean:.1%}" for mean in wrong.mean(0)), str(verdicts_needed(share))])
    click.echo(markdown(table))
