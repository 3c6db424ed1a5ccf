"""The object that a user holds. Each ``kacap`` command is one call on it."""

import logging
import pkgutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pyro_kacap import cache
from pyro_kacap.feedback import field_name
from pyro_kacap.learning.distributed import ALONE, ProcessGroup
from pyro_kacap.results import Evaluation, Field
from pyro_kacap.settings import FitSettings
from pyro_kacap.text.style import Style
from pyro_kacap.workspace.results import (
    CaptionedFile,
    ExportReport,
    FeedbackItem,
    Info,
    MergeReport,
    ReplacedText,
    SearchResult,
    Status,
    TaggedFile,
    UpdateOutcome,
    Version,
    plural,
)
from pyro_kacap.workspace.storage import feedback, replaced
from pyro_kacap.workspace.storage.feedback import Keywords, Label, optional_field
from pyro_kacap.workspace.storage.kept_captions import Options
from pyro_kacap.workspace.storage.model_folders import read_metadata
from pyro_kacap.workspace.storage.paths import valid_utf8
from pyro_kacap.workspace.storage.store import Store
from pyro_kacap.workspace.versions import fields, history, updating

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner
    from pyro_kacap.data import ImageLike
    from pyro_kacap.data.records import Chosen
    from pyro_kacap.workspace.auditing.audit import Audit
    from pyro_kacap.workspace.captioning.looking import Terms

log = logging.getLogger(__name__)


class Workspace:
    """Numbered model versions, and the feedback that they learn from.

    The folder is ``folder``, else ``KACAP_WORKSPACE``, else the nearest ``.kacap`` here or above, else ``./.kacap``.
    It is created when something is first stored. Threads and processes can share it.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        self._store = Store(folder)
        self.folder = self._store.folder

    def __repr__(self) -> str:
        return f"Workspace({str(self.folder)!r})"

    def status(self) -> Status:
        _, pending, outdated = feedback.counts(self._store)
        return Status(self._store.current(), pending, outdated, history.advice(self._store))

    def info(self) -> Info:
        version, (total, pending, _) = self._store.current(), feedback.counts(self._store)
        model = self._store.model_folder(version) if version else None
        found = read_metadata(model) if model else None
        return Info(
            workspace=self.folder,
            exists=self.folder.exists(),
            workspace_bytes=cache.folder_bytes(self.folder),
            version=version.number if version else None,
            kind=version.kind if version else None,
            model=model,
            encoder=found.encoder if found else None,
            words=found.words if found else 0,
            feedback=total,
            pending=pending,
            cache=cache.cache_folder(),
            cache_bytes=cache.cache_bytes(),
            decoder=found.decoder if found else None,
            sources=found.sources if found else (),
        )

    def load(self, version: int | None = None, *, device: str = "auto") -> "Captioner":
        """The model of a version, by default the current one."""
        return self._store.load(self._store.usable(version), device)

    def caption(
        self,
        paths: str | Path | Iterable[str | Path],
        keywords: Keywords = None,
        *,
        keywords_file: str | Path | None = None,
        id_column: str | None = None,
        keywords_column: str | None = None,
        facts: str | Iterable[str] = (),
        tags: bool = False,
        keep_order: bool = False,
        beam: int | None = None,
        exclude: Keywords = None,
        prefix: str | None = None,
        max_words: int | None = None,
        max_chars: int | None = None,
        instruction: str | None = None,
        trigger: str | None = None,
        suffix: str | None = None,
        ignore: str | Iterable[str] = (),
        field: str | None = None,
        uncertainty: bool = True,
        record: bool | None = None,
        device: str = "auto",
        progress: bool = False,
        distributed: bool = False,
    ) -> Iterator[CaptionedFile]:
        """Caption files and folders as the result is iterated. A bad file yields its error, and the rest go on.

        With ``tags``, each image's keywords are those in the files beside it or in its metadata. They become feedback
        if ``record`` is true; by default, only when ``paths`` is a single file. A batch's captions are kept.
        ``facts`` names the columns of ``keywords_file`` that the model is to see.
        Under torchrun, ``distributed`` shares the work. All processes make this call, and the first gets the results.
        """
        from pyro_kacap.workspace import captioning

        options = Options(keep_order, beam, Style.of(exclude, prefix, max_words, max_chars, instruction))
        named, columns = _paths(paths), _columns(None, id_column, keywords_column, facts)
        self._store.require_prompts(options.style.instruction or columns.facts)
        keywords_of = captioning.keyword_source(named, keywords, keywords_file, columns, tags, options)
        captioning.require_images(named, patterns := _listed(ignore))
        field = fields.require(self._store, field, answered=not captioning.is_batch(named))
        group = ProcessGroup.launched() if distributed else ALONE
        files = captioning.caption_files(
            self._store, named, patterns, keywords_of, options, field, uncertainty, record, device, progress, group
        )
        return (captioning.with_frame(file, _literal(trigger), _literal(suffix)) for file in files)

    def check(
        self,
        paths: str | Path | Iterable[str | Path],
        *,
        captions: str | Path | None = None,
        id_column: str | None = None,
        caption_column: str | None = None,
        ignore: str | Iterable[str] = (),
        field: str | None = None,
        device: str = "auto",
        progress: bool = False,
    ) -> list[CaptionedFile]:
        """Judge the ``captions`` of a table, or those that lie with the images. Most doubtful first; errors last."""
        from pyro_kacap.workspace.captioning import looking

        table, columns = None if captions is None else Path(captions), _columns(caption_column, id_column, None)
        field = fields.require(self._store, field)
        return looking.check(self._store, _paths(paths), _listed(ignore), table, columns, field, device, progress)

    def keywords(
        self,
        paths: str | Path | Iterable[str | Path],
        count: int = 8,
        *,
        terms: "Terms" = None,
        ignore: str | Iterable[str] = (),
        field: str | None = None,
        device: str = "auto",
        progress: bool = False,
    ) -> Iterator[TaggedFile]:
        """The keywords that the model expects for each image. ``terms`` is a controlled list, or its file."""
        from pyro_kacap.workspace.captioning import looking

        field = fields.require(self._store, field, answered=True)
        return looking.keywords(self._store, _paths(paths), _listed(ignore), count, terms, field, device, progress)

    def search(
        self,
        text: str,
        paths: str | Path | Iterable[str | Path],
        count: int | None = None,
        *,
        ignore: str | Iterable[str] = (),
        device: str = "auto",
        progress: bool = False,
    ) -> SearchResult:
        """The images in the order of how well they show ``text``. They need no captions."""
        from pyro_kacap.workspace.captioning import looking

        return looking.search(self._store, text, _paths(paths), _listed(ignore), count, device, progress)

    def export(
        self,
        paths: str | Path | Iterable[str | Path] | None = None,
        *,
        format: str | None = None,
        out: str | Path | None = None,
        extension: str | None = None,
        embed: bool = False,
        into: str | Path | None = None,
        id_column: str | None = None,
        caption_column: str | None = None,
        keywords_column: str | None = None,
        facts: str | Iterable[str] = (),
        status_column: str | None = None,
        metadata_field: str | Iterable[str] = (),
        sidecar_name: str | None = None,
        reviewed: bool = False,
        overwrite: bool = False,
        replace: bool = False,
        remove_stale: bool = False,
        exclude: Keywords = None,
        prefix: str | None = None,
        max_words: int | None = None,
        max_chars: int | None = None,
        instruction: str | None = None,
        trigger: str | None = None,
        suffix: str | None = None,
        ignore: str | Iterable[str] = (),
        field: str | None = None,
        min_confidence: float = 0.0,
        audited: float | None = None,
        model_keywords: int = 0,
        terms: "Terms" = None,
        device: str = "auto",
        progress: bool = False,
        distributed: bool = False,
    ) -> ExportReport:
        """Write captions in one of the ``export_formats()``, or ``into`` a table of one's own.

        By default they are those of every image that was taught or captioned in a batch, or that the table names.
        A person's caption wins. The model's is the current version's, asked for as the image's last batch asked,
        and is left out if its confidence is below ``min_confidence``. ``replace`` lets it replace an edited table, and
        a .txt whose image a person has captioned since. ``remove_stale`` removes kacap's .txt files of images left out.
        ``status_column`` names a table's column that says person, reviewed, unreviewed or doubtful. ``metadata_field``
        is "description", "alt-text", "title" or several, and ``sidecar_name`` is "stem" or "name".
        With ``audited``, only those of the model's captions go out that an audit shows to be usable at that rate.
        Up to so many ``model_keywords`` are written apart from a person's, from the controlled ``terms`` if given.
        ``distributed`` is as for ``caption``.
        """
        from pyro_kacap.workspace import exporting
        from pyro_kacap.workspace.captioning import looking

        style, field = Style.of(exclude, prefix, max_words, max_chars, instruction), fields.require(self._store, field)
        columns = _columns(caption_column, id_column, keywords_column, facts)
        self._store.require_prompts(style.instruction or columns.facts)
        group = ProcessGroup.launched() if distributed else ALONE
        literals = _literal(trigger), _literal(suffix), _listed(ignore)
        choices = exporting.Choices(
            style,
            field,
            min_confidence,
            reviewed,
            overwrite,
            replace,
            remove_stale,
            *literals,
            device,
            progress,
            group,
            status_column,
            audited=audited,
            model_keywords=model_keywords,
            terms=looking.terms_of(terms),
        )
        out, into = (None if path is None else Path(path) for path in (out, into))
        to = exporting.Destination(format, out, extension, embed, into, columns, _listed(metadata_field), sidecar_name)
        return exporting.export(self._store, None if paths is None else _paths(paths), to, choices)

    def audit(
        self,
        paths: str | Path | Iterable[str | Path],
        *,
        restart: bool = False,
        ignore: str | Iterable[str] = (),
        device: str = "auto",
        progress: bool = False,
    ) -> "Audit":
        """The audit of the model's captions of these paths: the last one, or with ``restart`` or at first a new one."""
        from pyro_kacap.workspace.auditing.audit import Audit

        return Audit(self._store, _paths(paths), _listed(ignore), restart, device, progress)

    def serve(
        self,
        folder: str | Path,
        *,
        host: str = "127.0.0.1",
        port: int = 8765,
        token: str | None = None,
        open_browser: bool = False,
        field: str | None = None,
        device: str = "auto",
    ) -> None:
        """Serve the annotation page until interrupted. It prints its address, whose token is by default random."""
        # The one call upwards. It is bound late, since the page is built on this class and may not be imported by it.
        serve = pkgutil.resolve_name("pyro_kacap.web.server:serve")
        serve(self, Path(folder), host, port, token, open_browser, field, device)

    def use(self, starter: str) -> Version:
        """Make the "vlm", "vlm-small" or "mc3" starter current. Feedback stays, and is pending."""
        version = history.use(self._store, starter)
        self._log_status()
        return version

    def import_model(self, folder: str | Path) -> Version:
        """Copy in a model's folder or a zip of it, from a workspace or ``Captioner.save``, and make it current."""
        version = history.import_model(self._store, Path(folder))
        self._log_status()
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
        device: str = "auto",
        progress: bool = False,
    ) -> Version:
        """Train on a caption file or folder, and make the result current. The same call resumes an interrupted one."""
        from pyro_kacap.workspace.importing import sources

        records = sources.read_captioned(self._store, Path(data), images, caption_column)
        options = {"encoder": encoder, "settings": settings or FitSettings(), "device": device, "progress": progress}
        version = history.fit(self._store, Path(data), records, from_current, **options)
        self._log_status()
        return version

    def update(
        self,
        table: str | Path | None = None,
        *,
        images: str | Path | None = None,
        caption_column: str | None = None,
        id_column: str | None = None,
        keywords_column: str | None = None,
        edits_only: bool = False,
        field: str | None = None,
        rebuild: bool = False,
        method: str = "grow",
        concentration: float | None = None,
        force: bool = False,
        seed: int = 0,
        device: str = "auto",
        progress: bool = False,
    ) -> UpdateOutcome:
        """Import ``table`` if given, then learn the pending feedback and make the result current.

        ``rebuild`` learns all feedback again, from the last fitted version. A clearly worse model is dropped
        unless ``force`` is true. ``concentration`` is the IBP's, and by default stays the model's.
        ``field`` names the field of the pending items that have none. With ``edits_only``, the rows that stand as this
        workspace exported them are passed over, so that they undo no newer feedback.
        """
        field = optional_field(field)
        if table is not None:
            from pyro_kacap.workspace.importing import lessons

            lessons.import_table(
                self._store, Path(table), images, _columns(caption_column, id_column, keywords_column), edits_only
            )
        options = {"method": method, "concentration": concentration, "seed": seed, "progress": progress}
        outcome = updating.update(self._store, field, rebuild, force, device, **options)
        if not outcome.refused:
            self._log_status()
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
        device: str = "auto",
        progress: bool = False,
    ) -> Evaluation:
        """Score a version on a split of ``data``, given ``keywords`` simulated keywords for each image.

        ``against`` adds a paired test against another version. With ``results``, the captions of that COCO results
        file are scored instead, whatever their split.
        """
        from pyro_kacap.workspace.importing import sources
        from pyro_kacap.workspace.versions import evaluating

        if keywords < 0 or (results and (keywords or version is not None or against is not None)):
            raise ValueError("keywords cannot be negative, and results cannot go with keywords, version or against.")
        store, source = self._store, Path(data)
        records = sources.read_captioned(store, source, images, caption_column, need_images=not results, to_score=True)
        if results:
            return evaluating.score_results(records, Path(results))
        scored = [store.usable(version), *([] if against is None else [store.usable(against)])]
        return evaluating.score_versions(store, scored, source, records, split, keywords, seed, device, progress)

    def analyze_masks(self, out: str | Path, version: int | None = None) -> list[Path]:
        """Write the tables and figures of ``pyro_kacap.analysis`` for a version under ``out``. Returns the files."""
        from pyro_kacap.workspace.versions import evaluating

        return evaluating.write_mask_analysis(self._store, self._store.usable(version), Path(out))

    def teach(
        self, image: "ImageLike", *, caption: str | None = None, keywords: Keywords = None, field: str | None = None
    ) -> FeedbackItem:
        """Record a person's caption, keywords or both. A part that is not given stays as it was."""
        item = feedback.teach(self._store, image, Label.of(keywords, caption, field=field))
        self._log_status()
        return item

    def teach_sentences(self, file: str | Path, field: str) -> list[FeedbackItem]:
        """Record a lesson in style: a text file with one sentence a line, and no images. Returns the new items."""
        from pyro_kacap.workspace.importing import lessons

        items = lessons.import_sentences(self._store, Path(file), field_name(field))
        if items and not self._store.reads_text(self._store.usable()):
            log.warning("Only a vlm model learns sentences without images, so these wait for `kacap use vlm`.")
        self._log_status()
        return items

    def feedback(self) -> list[FeedbackItem]:
        """All feedback, oldest first."""
        return list(feedback.by_digest(self._store).values())

    def correct_feedback(self, item_id: int, *, caption: str | None = None, keywords: Keywords = None) -> FeedbackItem:
        """Change an item's caption or keywords. ``None`` keeps one as it is, and an empty string removes it."""
        item = feedback.correct(self._store, item_id, keywords, caption)
        self._log_status()
        return item

    def delete_feedback(self, item_ids: Iterable[int]) -> None:
        """Delete items with their image copies. If any id is unknown, none is deleted."""
        if item_ids := list(item_ids):
            feedback.delete(self._store, item_ids)
            self._log_status()

    def replaced(self) -> list[ReplacedText]:
        """The texts that an export or newer feedback took the place of, oldest first."""
        return replaced.listed(self._store)

    def forget_replaced(self) -> int:
        """Delete those texts for good. Returns their number."""
        return replaced.forget_all(self._store)

    def export_feedback(self, file: str | Path) -> int:
        """Write all feedback, with its image copies, to a new zip file. Returns the number of items."""
        from pyro_kacap.workspace.importing import sharing

        return sharing.export_feedback(self._store, Path(file))

    def import_feedback(self, file: str | Path, *, overwrite: bool = False) -> MergeReport:
        """Merge in what ``export_feedback`` wrote. An item in conflict stays as it is, unless ``overwrite`` is true."""
        from pyro_kacap.workspace.importing import sharing

        report = sharing.import_feedback(self._store, Path(file), overwrite)
        self._log_status()
        return report

    def fields(self) -> tuple[Field, ...]:
        """The fields of the current version."""
        return self._store.fields(self._store.usable())

    def unlearned_fields(self) -> dict[str, int]:
        """The names that only feedback has so far, each with its count of items."""
        return fields.unlearned(self._store)

    def rename_field(self, old: str, new: str, *, merge: bool = False) -> Version:
        """Rename a field in the feedback, and in a new version if the model has it. Returns the current version.

        With ``merge``, it can join a field that is there, unless both are learned.
        """
        return fields.rename(self._store, field_name(old), field_name(new), merge)

    def set_field(self, name: str, *, instruction: str | None = None, max_chars: int | None = None) -> Version:
        """Keep an instruction or a limit with a field, in a new version. ``None`` leaves one; "" or 0 removes it."""
        return fields.set_field(self._store, field_name(name), instruction, max_chars)

    def drop_field(self, name: str) -> Version:
        """Make a new version without the field. Its feedback stays, and is pending."""
        return fields.drop(self._store, field_name(name))

    def export_field(self, name: str, file: str | Path) -> None:
        """Write one field of the current version to a new file, which holds no image."""
        fields.export(self._store, field_name(name), Path(file))

    def import_field(self, file: str | Path, name: str | None = None) -> Version:
        """Make a new version that also has the field in ``file``, under its own name or under ``name``."""
        return fields.import_file(self._store, Path(file), optional_field(name))

    def history(self) -> list[Version]:
        """Every version, oldest first, pruned ones included."""
        return self._store.versions()

    def rollback(self, version: int | None = None) -> Version:
        """Make another version current: by default, the one that the current version replaced."""
        target = history.rollback(self._store, version)
        self._log_status()
        return target

    def prune(self, keep: int = 3) -> list[int]:
        """Remove the weights of all but the newest ``keep`` versions, and return the numbers removed.

        The current version stays, and so does every fitted version that a kept one would rebuild from.
        """
        return history.prune(self._store, keep)

    def _log_status(self) -> None:
        status = self.status()
        if status.pending:
            log.info("%s pending for `kacap update`.", plural(status.pending, "feedback item"))
        if status.outdated:
            log.warning(
                "The current version learned %s since deleted or replaced; `kacap update --rebuild` removes that.",
                plural(status.outdated, "feedback item"),
            )


def _paths(paths: str | Path | Iterable[str | Path]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]


def _columns(caption: str | None, ids: str | None, keywords: str | None, facts: str | Iterable[str] = ()) -> "Chosen":
    from pyro_kacap.data.records import Chosen

    return Chosen(caption, ids, keywords, ",".join(_listed(facts)) or None)


def _listed(texts: str | Iterable[str]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)


def _literal(text: str | None) -> str:
    return valid_utf8(text or "") if (text or "").strip() else ""
