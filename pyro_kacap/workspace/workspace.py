"""The object that a user holds. Each ``kacap`` command is one call on it."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pyro_kacap.errors import DataError, WorkspaceError
from pyro_kacap.results import Evaluation
from pyro_kacap.settings import FitSettings
from pyro_kacap.text.style import Style
from pyro_kacap.workspace import about, captioning, feedback_table, teaching, training
from pyro_kacap.workspace.caption_tables import Options
from pyro_kacap.workspace.entries import CaptionedFile, ExportReport, FeedbackItem, Info, Status, UpdateOutcome, Version
from pyro_kacap.workspace.location import find_workspace
from pyro_kacap.workspace.store import Store
from pyro_kacap.workspace.teaching import Keywords
from pyro_kacap.workspace.wording import count

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner
    from pyro_kacap.data import ImageLike

log = logging.getLogger(__name__)


class Workspace:
    """Numbered model versions, and the feedback that they learn from.

    The folder is ``folder``, else ``KACAP_WORKSPACE``, else the nearest ``.kacap`` here or above, else ``./.kacap``.
    It is created when something is first stored. Threads and processes can share it.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = find_workspace(folder)
        self._store = Store(self.folder)

    def __repr__(self) -> str:
        return f"Workspace({str(self.folder)!r})"

    def status(self) -> Status:
        version = self._store.current()
        with self._store.reading() as db:
            return Status(version, feedback_table.count_pending(db), feedback_table.count_outdated(db))

    def info(self) -> Info:
        return about.info(self._store)

    def load(self, version: int | None = None, *, device: str = "cpu") -> "Captioner":
        """The model of a version, by default the current one."""
        return self._store.load(self._store.usable(version), device)

    def caption(
        self,
        paths: str | Path | Iterable[str | Path],
        keywords: Keywords = None,
        *,
        keywords_file: str | Path | None = None,
        tags: bool = False,
        keep_order: bool = False,
        beam: int | None = None,
        exclude: Keywords = None,
        prefix: str | None = None,
        max_words: int | None = None,
        uncertainty: bool = True,
        record: bool | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> Iterator[CaptionedFile]:
        """Caption files and folders as the result is iterated. A bad file yields its error, and the rest go on.

        With ``tags``, each image's keywords are the tags in the ``.txt`` beside it. Keywords become feedback if
        ``record`` is true; by default, only when ``paths`` is a single file. A batch's captions are kept.
        """
        named, options = _paths(paths), Options(keep_order, beam, Style.of(exclude, prefix, max_words))
        keywords_of = captioning.keyword_source(keywords, _path(keywords_file), tags, options)
        captioning.require_images(named)
        if record is None:
            record = captioning.is_one_file(named)
        return captioning.caption_files(
            self._store,
            named,
            keywords_of,
            options,
            uncertainty=uncertainty,
            record=record,
            device=device,
            progress=progress,
        )

    def export(
        self,
        paths: str | Path | Iterable[str | Path] | None = None,
        *,
        format: str | None = None,
        out: str | Path | None = None,
        reviewed: bool = False,
        overwrite: bool = False,
        exclude: Keywords = None,
        prefix: str | None = None,
        max_words: int | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> ExportReport:
        """Write captions as "txt", "csv", "hf" or "coco". By default, of every image taught or captioned in a batch.

        A person's caption wins. The model's is the current version's, asked for as the image's last batch asked.
        """
        from pyro_kacap.workspace import exporting

        style = Style.of(exclude, prefix, max_words)
        named = exporting.known_images(self._store) if paths is None else _paths(paths)
        return exporting.Export(self._store, named, style, reviewed, overwrite, device, progress).run(
            format, _path(out)
        )

    def serve(
        self,
        folder: str | Path,
        *,
        host: str = "127.0.0.1",
        port: int = 8765,
        token: str | None = None,
        open_browser: bool = False,
        device: str = "cpu",
    ) -> None:
        """Serve the annotation page until interrupted. Any address but loopback needs a token, by default random."""
        from pyro_kacap.web.server import serve

        serve(self, Path(folder), host, port, token, open_browser, device)

    def import_model(self, folder: str | Path) -> Version:
        """Copy in a model's folder, from another workspace or from ``Captioner.save``, and make it current."""
        version = training.import_model(self._store, Path(folder))
        self._say_what_is_left()
        return version

    def fit(
        self,
        data: str | Path,
        *,
        images: str | Path | None = None,
        caption_column: str | None = None,
        encoder: str | None = None,
        settings: FitSettings | None = None,
        from_current: bool = False,
        device: str = "cpu",
        progress: bool = False,
    ) -> Version:
        """Train on a caption file or folder, and make the result current. The same call resumes an interrupted one."""
        version = training.fit(
            self._store,
            Path(data),
            training.read_captioned(Path(data), _path(images), caption_column, self._store),
            encoder=encoder,
            settings=settings or FitSettings(),
            from_current=from_current,
            device=device,
            progress=progress,
        )
        self._say_what_is_left()
        return version

    def update(
        self,
        table: str | Path | None = None,
        *,
        images: str | Path | None = None,
        caption_column: str | None = None,
        rebuild: bool = False,
        method: str = "grow",
        force: bool = False,
        seed: int = 0,
        device: str = "cpu",
        progress: bool = False,
    ) -> UpdateOutcome:
        """Import ``table`` if given, then learn the pending feedback and make the result current.

        ``rebuild`` learns all feedback again, from the last fitted version. A clearly worse model is dropped
        unless ``force`` is true.
        """
        if table is not None:
            teaching.import_table(self._store, Path(table), _path(images), caption_column)
        before = self.status()
        outcome = UpdateOutcome(None, None)
        if before.pending or (rebuild and before.version and before.version.learned):
            outcome = training.update(
                self._store, rebuild=rebuild, method=method, force=force, seed=seed, device=device, progress=progress
            )
        if not outcome.refused:
            self._say_what_is_left()
        return outcome

    def evaluate(
        self,
        data: str | Path,
        *,
        images: str | Path | None = None,
        caption_column: str | None = None,
        split: str = "test",
        keywords: int = 0,
        version: int | None = None,
        against: int | None = None,
        results: str | Path | None = None,
        seed: int = 0,
        device: str = "cpu",
        progress: bool = False,
    ) -> Evaluation:
        """Score a version on a split of ``data``, given ``keywords`` simulated keywords for each image.

        ``against`` adds a paired test against another version. With ``results``, the captions of that COCO results
        file are scored instead, whatever their split.
        """
        from pyro_kacap.workspace import evaluating

        if keywords < 0 or (results and (keywords or version is not None or against is not None)):
            raise ValueError("keywords cannot be negative, and results cannot go with keywords, version or against.")
        records = training.read_captioned(
            Path(data), _path(images), caption_column, self._store, need_images=not results
        )
        if results:
            return evaluating.score_results(records, Path(results))
        versions = [self._store.usable(version), *([] if against is None else [self._store.usable(against)])]
        return evaluating.score_versions(
            self._store,
            versions,
            Path(data),
            records,
            split=split,
            keywords=keywords,
            seed=seed,
            device=device,
            progress=progress,
        )

    def analyze_masks(self, out: str | Path, version: int | None = None) -> list[Path]:
        """Write the tables and figures of ``pyro_kacap.analysis`` for a version under ``out``. Returns the files."""
        from pyro_kacap.workspace import analysing

        return analysing.write_mask_analysis(self._store, self._store.usable(version), Path(out))

    def teach(self, image: "ImageLike", *, caption: str | None = None, keywords: Keywords = None) -> FeedbackItem:
        """Record a person's caption, keywords or both. Keywords alone leave an earlier caption in place."""
        label = teaching.make_label(keywords, caption)
        if not label:
            raise DataError("There is nothing to teach; give a caption, keywords or both.")
        item = teaching.record(self._store, image, label)
        self._say_what_is_left()
        return item

    def feedback(self) -> list[FeedbackItem]:
        """All feedback, oldest first."""
        with self._store.reading() as db:
            return feedback_table.items(db)

    def correct_feedback(self, item_id: int, *, caption: str | None = None, keywords: Keywords = None) -> FeedbackItem:
        """Change an item's caption or keywords. ``None`` keeps one as it is, and an empty string removes it."""
        self._require_feedback([item_id])
        with self._store.writing() as db:
            item = feedback_table.get(db, item_id)
            label = teaching.make_label(
                item.keywords if keywords is None else keywords, item.caption if caption is None else caption
            )
            if not label:
                raise DataError(f"That would leave feedback {item_id} empty; remove it with `kacap feedback delete`.")
            item = feedback_table.revise(db, item, label)
        self._say_what_is_left()
        return item

    def delete_feedback(self, item_ids: Iterable[int]) -> None:
        """Delete items with their image copies. If any id is unknown, none is deleted."""
        if item_ids := list(item_ids):
            self._require_feedback(item_ids)
            with self._store.writing() as db:
                for item_id in item_ids:
                    feedback_table.delete(db, item_id)
            self._say_what_is_left()

    def history(self) -> list[Version]:
        """Every version, oldest first, pruned ones included."""
        return self._store.versions()

    def rollback(self, version: int | None = None) -> Version:
        """Make another version current: by default, the one that the current version replaced."""
        target = self._rollback_target(version)  # a mistake fails here, before the lock creates a workspace
        if not target.current:
            with self._store.model_lock():
                target = self._store.make_current(self._store.usable(target.number))
        self._say_what_is_left()
        return target

    def prune(self, keep: int = 3) -> list[int]:
        """Remove the weights of all but the newest ``keep`` versions, and return the numbers removed.

        The current version stays, and so does every fitted version that a kept one would rebuild from.
        """
        if keep < 0:
            raise ValueError("keep must not be negative.")
        if not any(version.created for version in self.history()):
            return []
        with self._store.model_lock():
            newest_first = [version for version in reversed(self.history()) if not version.pruned]
            kept = [version for rank, version in enumerate(newest_first) if rank < keep or version.current]
            needed = {number for version in kept for number in (version.number, version.fitted)}
            removed = [version for version in reversed(newest_first) if version.number not in needed]
            for version in removed:
                self._store.remove_weights(version)
        return [version.number for version in removed]

    def _rollback_target(self, number: int | None) -> Version:
        if number is None and (current := self._store.current()):
            if current.previous is None:
                raise WorkspaceError(f"Version {current.number} is the first, so there is nothing to go back to.")
            number = current.previous
        return self._store.usable(number)

    def _require_feedback(self, item_ids: list[int]) -> None:
        """Checked on a read, since a write would create the workspace only to fail."""
        with self._store.reading() as db:
            for item_id in item_ids:
                feedback_table.get(db, item_id)

    def _say_what_is_left(self) -> None:
        status = self.status()
        if status.pending:
            log.info("%s pending for `kacap update`.", count(status.pending, "feedback item"))
        if status.outdated:
            log.warning(
                "The current version learned %s since deleted or replaced; `kacap update --rebuild` removes that.",
                count(status.outdated, "feedback item"),
            )


def _path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path)


def _paths(paths: str | Path | Iterable[str | Path]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]
