"""The processes that share some work. Outside torchrun there is one, which neither communicates nor loads torch."""

import atexit
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from pyro_kacap.errors import KacapError

if TYPE_CHECKING:
    from torch import Tensor

Item = TypeVar("Item")
_PATIENCE = timedelta(hours=6)  # one process may wait for a download or a lock while the others have nothing to do


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @classmethod
    def launched(cls) -> "ProcessGroup":
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def part(self, items: Sequence[Item]) -> list[Item]:
        return list(items[self.rank :: self.size])

    def part_of_batch(self, batch: Sequence[Item]) -> tuple[list[Item], float]:
        """With the weight that makes the group's average the whole batch's. A spare process works with weight 0."""
        part = self.part(batch)
        return part or [batch[0]], len(part) * self.size / len(batch)

    def gather(self, value: Item) -> list[Item]:
        values = [value] * self.size
        if self.size > 1:
            with _connected() as distributed:
                distributed.all_gather_object(values, value)
        return values

    def from_leader(self, value: Any) -> Any:
        holder = [value]
        if self.size > 1:
            with _connected() as distributed:
                distributed.broadcast_object_list(holder)
        return holder[0]

    def agree(self, value: object, what: str) -> None:
        if any(other != value for other in self.gather(value)):
            raise KacapError(f"The processes do not have the same {what}; make it the same on every machine.")

    def average(self, tensors: "list[Tensor]") -> None:
        """In place, over the group."""
        if self.size > 1:
            with _connected() as distributed:
                for work in [distributed.all_reduce(tensor.div_(self.size), async_op=True) for tensor in tensors]:
                    work.wait()


ALONE = ProcessGroup()


@contextmanager
def _connected() -> Iterator[Any]:
    from torch import distributed

    if not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=_PATIENCE)
        atexit.register(distributed.destroy_process_group)
    try:
        yield distributed
    except RuntimeError as error:  # how gloo reports a closed connection
        raise KacapError("Another process has stopped or cannot be reached; run the command again to go on.") from error
