"""One folder and one workspace, as the page works with them."""

import logging
from collections import Counter
from itertools import islice
from pathlib import Path

from torch import Tensor

from pyro_kacap.data.writers import TABLE_FORMATS
from pyro_kacap.errors import DataError, KacapError
from pyro_kacap.text.english import content_words
from pyro_kacap.web import gallery, schemas
from pyro_kacap.web.collection import Collection, Entry
from pyro_kacap.web.indexer import Indexer
from pyro_kacap.web.live import LiveCaptioner
from pyro_kacap.web.models import Models
from pyro_kacap.web.tasks import Tasks
from pyro_kacap.workspace import Workspace, feedback
from pyro_kacap.workspace.feedback import ConflictError
from pyro_kacap.workspace.results import plural
from pyro_kacap.workspace.store import Store

log = logging.getLogger(__name__)

_EXAMPLES, _SUGGESTIONS, _MOST_WORDS = 6, 8, 5_000


class Desk:
    def __init__(self, workspace: Workspace, folder: Path, device: str) -> None:
        self.collection = Collection(folder)
        if self.collection.outside:
            log.warning("Left out %s to files outside the folder.", plural(self.collection.outside, "link"))
        self._workspace, self._store = workspace, Store(workspace.folder)
        self._models = Models(self._store, device)
        self._tasks = Tasks(self._models.spare_threads)
        self._indexer = Indexer(self._store, self.collection, self._models, self._tasks.running)

    def open(self) -> None:
        self._indexer.start()

    def close(self) -> None:
        self._tasks.stop()
        self._indexer.stop()
        self._models.close()

    def state(self) -> schemas.State:
        task = self._tasks.last  # first, so that a finished update is never shown with the version before it
        version, items, entries = self._store.usable(), self._feedback().values(), self.collection.entries
        return schemas.State(
            folder=self.collection.folder.name.encode("utf-8", "replace").decode(),
            images=len(entries),
            read=self._indexer.read_count,
            captioned=sum(entry.version == version.number or bool(entry.problem) for entry in entries),
            version=version.number,
            previous=version.previous,
            taught=len(items),
            corrected=sum(bool(item.caption) for item in items),
            pending=sum(item.pending for item in items),
            problem=self._indexer.problem,
            task=task,
        )

    def page(self, query: str, status: schemas.Status | None, offset: int, limit: int) -> schemas.Page:
        found = gallery.search(self.collection, self._feedback(), query, status)
        shown = self.collection.on_view = found[offset : offset + limit]
        return schemas.Page(total=len(found), images=self.pictures(shown))

    def pictures(self, entries: list[Entry]) -> list[schemas.Picture]:
        found = self._indexer.read(entries)
        return [gallery.picture(entry, found[entry].feedback if entry in found else None) for entry in entries]

    def next(self, order: schemas.Order, skipped: set[str]) -> schemas.Picture | None:
        feedback, version = self._feedback(), self._store.usable().number
        while entry := gallery.choose(self.collection, feedback, order, skipped, version):
            [picture] = self.pictures([entry])  # only now may it turn out to be taught, or unreadable
            if not picture.feedback and not picture.problem:
                return picture
            skipped.add(entry.id)
        return None

    def draft(self, entry: Entry, keywords: str, quick: bool) -> schemas.Draft:
        model = self._models.current()[1]
        return self._models.promptly(model.draft, self._features(model, entry), keywords, quick)

    def suggestions(self, entry: Entry) -> list[str]:
        model = self._models.current()[1]
        return self._models.promptly(model.suggestions, self._features(model, entry), _SUGGESTIONS)

    def words(self) -> list[str]:
        """What was taught, commonest first: whole keywords, and the content words of captions."""
        counts: Counter[str] = Counter()
        for item in self._feedback().values():
            counts.update({*item.keywords, *content_words(item.caption or "")})
        return [word for word, _ in counts.most_common(_MOST_WORDS)]

    def teach(self, entry: Entry, given: schemas.Teaching) -> schemas.Picture:
        item = feedback.edit_if_unchanged(self._store, entry.path, given.stamp, given.keywords, given.caption)
        self._indexer.read([entry])
        entry.version = None  # its automatic caption follows its keywords
        return gallery.picture(entry, item)

    def forget(self, entry: Entry, stamp: str | None) -> schemas.Picture:
        feedback.delete_if_unchanged(self._store, self.collection.digest(entry), stamp)
        self._indexer.read([entry])
        entry.version = None
        return gallery.picture(entry, None)

    def learn(self) -> schemas.Task:
        if not self._workspace.status().pending:
            raise DataError("There is nothing new to learn; accept a few captions first.")
        return self._tasks.start("learn", workspace=str(self._store.folder), device=self._models.device)

    def export(self, given: schemas.Exporting) -> schemas.Task:
        table = TABLE_FORMATS.get(given.format)
        return self._tasks.start(
            "export",
            workspace=str(self._store.folder),
            device=self._models.device,
            paths=[str(entry.path) for entry in self.collection.entries if self.collection.is_inside(entry.path)],
            out=str(self.collection.folder / table.default_name) if table else None,
            **given.model_dump(),
        )

    def rollback(self, seen: int) -> None:
        self._tasks.require_idle()
        if (current := self._store.usable()).number != seen:
            raise ConflictError(f"Version {current.number} has become current since; look at its changes first.")
        self._workspace.rollback(current.previous)

    def changes(self) -> schemas.Changes:
        """What the current version does differently from the one that it replaced."""
        version, after = self._models.current()
        report, examples, woken = version.details.get("report"), [], {}
        if any(other.number == version.previous and not other.pruned for other in self._store.versions()):
            before, feedback = self._models.load(self._store.usable(version.previous)), self._feedback()
            woken = {bank: n - before.active_counts().get(bank, 0) for bank, n in after.active_counts().items()}
            untaught = (e for e in self.collection.shuffled if self._indexer.read([e]) and e.digest not in feedback)
            for entry in islice((entry for entry in untaught if not entry.problem), _EXAMPLES):
                try:
                    old, new = (
                        self._models.promptly(m.draft, self._features(m, entry), "", True) for m in (before, after)
                    )
                except KacapError:
                    continue
                examples.append(schemas.Change(id=entry.id, name=entry.name, before=old.text, after=new.text))
        return schemas.Changes(version=version.number, report=report, woken=woken, examples=examples)

    def _features(self, model: LiveCaptioner, entry: Entry) -> Tensor:
        return model.features(entry.path, self.collection.digest(entry))

    def _feedback(self) -> gallery.Feedback:
        return feedback.by_digest(self._store)
