"""Writing captions out, without ever overwriting what a person wrote."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import filterfalse
from pathlib import Path

from pyro_kacap.data import image_digest, load_image
from pyro_kacap.data.writers import TABLE_FORMATS, Exported, replacing
from pyro_kacap.errors import DataError, EditedTableError, KacapError
from pyro_kacap.results import Caption
from pyro_kacap.text.style import Style
from pyro_kacap.workspace import captioning, feedback, kept_captions, provenance
from pyro_kacap.workspace.kept_captions import BatchCaptioner, Job, absolute, chunks, note_written
from pyro_kacap.workspace.provenance import Provenance, SidecarNames
from pyro_kacap.workspace.results import ExportReport, plural
from pyro_kacap.workspace.store import Store

log = logging.getLogger(__name__)

_BY_SUFFIX = {".csv": "csv", ".jsonl": "hf", ".json": "coco"}


def known_images(store: Store) -> list[Path]:
    """Every file that was captioned in a batch or taught, and that is still there."""
    taught = (Path(os.path.normpath(item.image)) for item in feedback.by_digest(store).values())
    # Feedback from an archive has only the name of a file on another machine.
    files = sorted({*kept_captions.known_files(store), *filter(Path.is_absolute, taught)})
    present = [file for file in files if file.is_file()]
    if not present:
        raise DataError("This workspace knows of no image that is still in its place; name the folder to export.")
    if len(present) < len(files):
        gone = plural(len(files) - len(present), "image")
        log.warning("Left out %s since moved or deleted; name a folder to export it as it is now.", gone)
    return present


@dataclass
class Export:
    store: Store
    paths: Sequence[Path]
    style: Style  # whatever is set in it replaces that part of how each image was last captioned
    field_name: str | None  # and so does this
    min_confidence: float
    reviewed: bool
    overwrite: bool
    replacing_edits: bool  # an edited table, and a .txt whose image has a newer caption by a person
    remove_stale: bool
    device: str
    progress: bool
    _tally: Counter[str] = field(default_factory=Counter)
    _failures: list[str] = field(default_factory=list)
    _outdated: list[Path] = field(default_factory=list)
    _stale: list[Path] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)

    def run(self, kind: str | None, out: Path | None) -> ExportReport:
        kind = kind or _BY_SUFFIX.get(out.suffix.lower() if out else "")
        if kind is None and out and out.suffix and not out.is_dir():
            raise DataError(f"The format cannot be told from {out.name}; give --format txt, csv, hf or coco.")
        if kind not in (None, "txt", *TABLE_FORMATS):
            raise DataError(f"The format is txt, csv, hf or coco, not {kind!r}.")
        if not 0 <= self.min_confidence <= 1:
            raise DataError(f"A confidence lies between 0 and 1, not {self.min_confidence}.")
        captioning.require_images(self.paths)
        if kind in TABLE_FORMATS:
            name = TABLE_FORMATS[kind].default_name
            out = out if out and out.suffix and not out.is_dir() else (out or self._root()) / name
            self._write_table(kind, out)
        else:
            self._write_sidecars(out)
        tally = self._tally
        counts = tally["person"], tally["file"], tally["model"], tally["kept"]
        left = tally["left_out"], tally["removed"], tally["unreviewed"], tally["keywords_only"]
        files = tuple(self._outdated), tuple(self._stale)
        return ExportReport(out, *counts, tuple(self._failures), *left, *files, tuple(self._notes))

    def _write_sidecars(self, out: Path | None) -> None:
        names, root = SidecarNames(), self._root() if out else None
        for chunk in filter(None, self._captioned()):
            targets, stale = [], list[Path]()
            with self.store.writing() as db:  # noted first, so that a kill never leaves a file of ours unrecognised
                for found in chunk:
                    image, digest, target = absolute(found.job.path), found.job.digest, found.sidecar
                    if out and root:
                        place = names.of(image, out / image.parent.relative_to(root))
                        target = provenance.read_sidecar(db, digest, place)
                    if self._leaves_out(found):
                        # An earlier export's file would keep the image in the data set.
                        if target.ours and target.text:
                            doubted = found.confidence is not None and target.by_model
                            (stale if doubted or self.remove_stale else self._stale).append(target.path)
                        continue
                    assert found.caption
                    outdated = found.source == "person" and target.text not in (None, found.caption)
                    if not (target.ours or self.overwrite or (outdated and self.replacing_edits)):
                        self._tally["kept"] += 1
                        self._outdated += [target.path] * outdated
                        continue
                    by_model = found.source == "model"
                    # A person's own file must not come to look like ours by being copied.
                    if found.sidecar.ours or found.caption != found.sidecar.text:
                        note_written(db, digest, found.caption, by_model=by_model, as_txt=True, beside=not out)
                    targets.append((found, target))
            for path in stale:
                with self._if_permitted(path):
                    path.unlink(missing_ok=True)
                    self._tally["removed"] += 1
            for found, target in targets:
                with self._if_permitted(target.path):
                    if target.text != found.caption:
                        with replacing(target.path) as file:
                            file.write(f"{found.caption}\n")
                    self._tally[found.source] += 1

    @contextmanager
    def _if_permitted(self, path: Path) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            self._fail(f"{path} may not be written; check its folder's permissions, or use --out.")

    def _leaves_out(self, found: Provenance) -> bool:
        if self._is_unreviewed(found):
            self._tally.update(unreviewed=1, keywords_only=found.feedback is not None)
            return True
        below = found.confidence is not None and found.confidence < self.min_confidence
        self._tally["left_out"] += below
        return below

    def _is_unreviewed(self, found: Provenance) -> bool:
        return self.reviewed and found.source != "person"

    def _write_table(self, kind: str, out: Path) -> None:
        folder, table = absolute(out).parent, TABLE_FORMATS[kind]
        if kind == "hf" and not self._root().is_relative_to(folder):
            raise DataError(f"Hugging Face looks for the images below {out.name}; write it in {self._root()} or above.")
        if out.exists() and not (self.overwrite or self.replacing_edits or self._is_our_table(out)):
            raise EditedTableError(out)
        rows: list[tuple[str, str]] = []
        with replacing(out, table.encoding, partial(self._note_table, rows)) as file:
            table.write(file, self._rows(folder, rows))
            if not rows and self._tally["left_out"]:
                raise DataError(f"No caption has a confidence of {self.min_confidence:g}; lower --min-confidence.")
            if not rows:
                remedy = "; accept some captions, or export the model's too" * self.reviewed
                raise DataError(
                    f"There is no caption to export{f', so {out.name} is out of date' * out.exists()}{remedy}."
                )

    def _rows(self, folder: Path, noted: list[tuple[str, str]]) -> Iterator[Exported]:
        """``noted`` gets each row's digest and text."""
        for chunk in self._captioned():
            for found in filterfalse(self._leaves_out, chunk):
                image = absolute(found.job.path)
                name = Path(os.path.relpath(image, folder) if image.drive == folder.drive else image).as_posix()
                if name != feedback.valid_utf8(name):
                    self._fail(f"{image} has a name that is not text, so no table can hold it; rename it.")
                    continue
                self._tally[found.source] += 1
                row = Exported(image, name, found.caption or "", ", ".join(found.job.keywords), found.source)
                noted.append((found.job.digest, kept_captions.row_text(row.caption, row.keywords, row.source)))
                yield row

    def _captioned(self) -> Iterator[list[Provenance]]:
        """The model is not asked for what a reviewed export leaves out."""
        captioner, names = BatchCaptioner(self.store, self.store.usable(), self.device), SidecarNames()
        with captioning.image_bar(self.paths, self.progress) as files:
            for chunk in chunks(files):
                places = [(file, digest, names.of(file)) for file, digest in self._digests(chunk)]
                with self.store.reading() as db:
                    found = [provenance.look_up(db, *place, trust_files=not self.overwrite) for place in places]
                self._notes += filter(None, (names.why_unused(file) for file, *_ in places))
                yield list(filter(self._is_unreviewed, found))
                found = list(filterfalse(self._is_unreviewed, found))
                written = iter(captioner.caption([self._styled(each.job) for each in found if each.caption is None]))
                results = [(each, each.caption or next(written)) for each in found]
                for each, result in results:
                    if isinstance(result, KacapError):
                        self._fail(str(result), each.job.path)
                yield [
                    replace(each, caption=r.text, confidence=r.confidence) if isinstance(r, Caption) else each
                    for each, r in results
                    if not isinstance(r, KacapError)
                ]

    def _styled(self, job: Job) -> Job:
        given, last = self.style, job.options.style
        style = Style(given.exclude or last.exclude, given.prefix or last.prefix, given.max_words or last.max_words)
        return replace(job, options=replace(job.options, style=style), field=self.field_name or job.field)

    def _digests(self, files: Iterable[Path]) -> Iterator[tuple[Path, str]]:
        for file in files:
            try:
                load_image(file, 1)  # a broken image is no part of a data set, whoever captioned it
                yield file, image_digest(file)
            except KacapError as error:
                self._fail(str(error))

    def _fail(self, message: str, file: Path | None = None) -> None:
        self._failures.append(message if file is None or str(file) in message else f"{file}: {message}")
        log.error("Error: %s", self._failures[-1])

    def _root(self) -> Path:
        """The folder that holds all the paths. A wildcard counts as the folder that it starts in."""
        folders = {next(p for p in (path, *path.parents) if p.is_dir()) for path in map(absolute, self.paths)}
        try:
            return Path(os.path.commonpath(folders))
        except ValueError:
            raise DataError("These images lie on several drives; export one drive at a time.") from None

    def _is_our_table(self, table: Path) -> bool:
        with self.store.reading() as db:
            return bool(db.execute("SELECT 1 FROM tables WHERE digest = ?", (_digest(table),)).fetchone())

    def _note_table(self, rows: list[tuple[str, str]], table: Path) -> None:
        digest = _digest(table)
        with self.store.writing() as db:
            db.execute("INSERT OR IGNORE INTO tables VALUES (?)", (digest,))
            for image, text in rows:
                note_written(db, image, text, by_model=False)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
