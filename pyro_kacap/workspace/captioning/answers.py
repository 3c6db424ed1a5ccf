"""A version that has also taken in the answers given since. What is kept, exported or audited never comes from it."""

import logging
import threading
from typing import TYPE_CHECKING

from pyro_kacap.data import StoredImage
from pyro_kacap.errors import ImageError
from pyro_kacap.feedback import Feedback
from pyro_kacap.workspace.storage import feedback
from pyro_kacap.workspace.storage.store import Store

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner

log = logging.getLogger(__name__)

_KEPT = 8  # so many answers can be undone without learning the others again


class Answering:
    def __init__(self, store: Store, captioner: "Captioner") -> None:
        self._store, self._plain, self._lock = store, captioner, threading.Lock()
        self._steps: list[tuple[set[tuple[str, Feedback]], Captioner]] = []

    def model(self) -> "Captioner":
        """It goes on from the last step whose answers all still stand."""
        with self._lock:
            with self._store.reading() as db:
                items = feedback.answers(db).items()
                given = [(digest, Feedback(None, item.keywords, item.caption, item.field)) for digest, item in items]
                standing = set(given)
                self._steps = [step for step in self._steps[-_KEPT:] if step[0] <= standing]
                taken, model = self._steps[-1] if self._steps else (set(), self._plain)
                new = []
                for digest, said in (answer for answer in given if answer not in taken):
                    copy = db.execute("SELECT data FROM images WHERE digest = ?", (digest,)).fetchone() or [b""]
                    new.append(Feedback(StoredImage(copy[0], digest), said.keywords, said.caption, said.field))
            if new:
                try:
                    model = model.with_answers(new)
                except ImageError as error:  # an update mends a damaged copy, or names it
                    log.warning("The newest feedback waits for `kacap update`: %s", error)
                self._steps.append((standing, model))
            return model


def has_answers(store: Store) -> bool:
    with store.reading() as db:
        given = feedback.answers(db)
    return bool(given) and store.reads_text(store.usable())


def answering_model(store: Store, device: str) -> "Captioner":
    return Answering(store, store.load(store.usable(), device)).model()
