"""Sharing a batch's captions among the processes of torchrun.

The first process alone reads the folder, and writes to the workspace and the files. It hands each process a chunk as
it would have captioned that chunk itself, since an image's companions can change how its numbers are rounded.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pyro_kacap.learning.distributed import ProcessGroup
from pyro_kacap.workspace.kept_captions import BatchCaptioner
from pyro_kacap.workspace.store import Store, read_metadata


@contextmanager
def leading(store: Store, group: ProcessGroup) -> Iterator[None]:
    """After a failure the others may be at any point, so they are not told; torchrun ends them."""
    _agree(store, group)
    try:
        yield
    except GeneratorExit:
        group.from_leader(None)
        raise
    group.from_leader(None)


def follow(store: Store, group: ProcessGroup, device: str) -> None:
    """Write captions for the first process until it has no more to ask."""
    _agree(store, group)
    captioner = BatchCaptioner(store, store.usable(), device, group=group)
    while (shares := group.from_leader(None)) is not None:
        group.gather(captioner.write_share(shares[group.rank]))


def _agree(store: Store, group: ProcessGroup) -> None:
    if group.size > 1:
        group.agree(read_metadata(store.model_folder(store.usable())).checksum, "current model")
        group.agree(os.environ.get("KACAP_PRECISION", ""), "KACAP_PRECISION")
