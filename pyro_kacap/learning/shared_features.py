"""Feature extraction shared out among a group. Each process ends with every image in its own machine's cache."""

from collections.abc import Sequence
from pathlib import Path

from pyro_kacap.encoders import Encoders
from pyro_kacap.learning.distributed import ProcessGroup
from pyro_kacap.progress import Bar

_EACH = 32  # images that a process encodes between two exchanges


def share_features(encoders: Encoders, images: Sequence[Path], group: ProcessGroup, progress: bool) -> None:
    group.agree((encoders.images.fingerprint, encoders.precision), "encoder, or the same KACAP_PRECISION")
    group.agree(len(images), "images")
    wanted = sorted(set().union(*group.gather(encoders.uncached(images))))
    with Bar("Encoding images", len(wanted), progress and bool(wanted)) as bar:
        for start in range(0, len(wanted), _EACH * group.size):
            chunk = [images[i] for i in wanted[start : start + _EACH * group.size]]
            for rows in group.gather(encoders.rows_by_digest(group.part(chunk))):
                encoders.adopt(rows)
            bar.update(len(chunk))
