"""Feature extraction shared out among a team. Each process ends with every image in its own machine's cache."""

from collections.abc import Sequence
from pathlib import Path

from pyro_kacap.encoders import Encoders
from pyro_kacap.progress import Bar
from pyro_kacap.team import Team

_EACH = 32  # images that a process encodes between two exchanges


def share_features(encoders: Encoders, images: Sequence[Path], team: Team, progress: bool) -> None:
    team.agree((encoders.images.fingerprint, encoders.precision), "encoder, or the same KACAP_PRECISION")
    team.agree(len(images), "images")
    wanted = sorted(set().union(*team.gather(encoders.uncached(images))))
    with Bar("Encoding images", len(wanted), progress and bool(wanted)) as bar:
        for start in range(0, len(wanted), _EACH * team.size):
            chunk = [images[i] for i in wanted[start : start + _EACH * team.size]]
            for rows in team.gather(encoders.rows_by_digest(team.part(chunk))):
                encoders.adopt(rows)
            bar.update(len(chunk))
