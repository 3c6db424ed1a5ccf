"""Writing captions out, without ever overwriting what a person wrote."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast, get_args

from pyro_kacap.data.discovery import has_image_suffix
from pyro_kacap.data.metadata.photo import PARTS
from pyro_kacap.data.records import Chosen, Part
from pyro_kacap.data.sidecars import Naming
from pyro_kacap.errors import DataError
from pyro_kacap.settings import export_formats
from pyro_kacap.text.keywords import checked_count
from pyro_kacap.workspace import captioning
from pyro_kacap.workspace.captioning import batches
from pyro_kacap.workspace.exporting import catalogue, per_image, tables
from pyro_kacap.workspace.exporting.run import Choices, Run
from pyro_kacap.workspace.results import ExportReport, plural
from pyro_kacap.workspace.storage import feedback, kept_captions
from pyro_kacap.workspace.storage.store import Store

log = logging.getLogger(__name__)

_TABLES = {name: Path(each.file).suffix for name, each in export_formats().items() if each.file}
_FORMATS = " or ".join(", ".join(export_formats()).rsplit(", ", 1))


@dataclass(frozen=True)
class Destination:
    format: str | None
    out: Path | None
    extension: str | None
    embed: bool
    into: Path | None
    columns: Chosen  # of ``into``
    metadata_fields: tuple[str, ...]
    sidecar_name: str | None

    def kind(self) -> str:
        """Refuses options that do not go together."""
        of_metadata = bool(self.metadata_fields or self.sidecar_name)
        if self.into and (self.format or self.out or self.embed or self.extension):
            raise DataError("--into fills the table that it names; leave out --format, --out, --embed and --extension.")
        if not self.into and any(self.columns):
            raise DataError(
                "--id-column, --caption-column, --keywords-column and --facts describe the table of --into; name one."
            )
        suffix = self.out.suffix.lower() if self.out and not self.out.is_dir() else ""
        if not (kind := self.format or next((name for name in _TABLES if _TABLES[name] == suffix), None)) and suffix:
            raise DataError(f"The format cannot be told from {self.out}; give --format {_FORMATS}.")
        if (kind := kind or ("xmp" if self.embed or of_metadata else "txt")) not in export_formats():
            raise DataError(f"The format is {_FORMATS}, not {kind!r}.")
        if self.embed and (kind != "xmp" or self.out):
            raise DataError("--embed writes XMP into the images themselves; leave out --out and any other --format.")
        if self.extension and kind != "txt":
            raise DataError("--extension names text files, so it goes with --format txt alone.")
        if of_metadata and (kind != "xmp" or self.into):
            raise DataError("--metadata-field and --sidecar-name are for photo metadata; give --format xmp.")
        if self.sidecar_name not in (None, *get_args(Naming)) or (self.sidecar_name and self.embed):
            raise DataError("--sidecar-name is stem, for a.xmp, or name, for a.jpg.xmp; and --embed writes no sidecar.")
        return kind

    def parts(self) -> list[Part]:
        if unknown := set(self.metadata_fields) - set(PARTS):
            raise DataError(f"A field of the metadata is description, alt-text or title, not {unknown.pop()!r}.")
        return [part for part in PARTS if part in (self.metadata_fields or ["description"])]

    def suffix(self) -> str:
        suffix = "." + (self.extension or "txt").removeprefix(".")
        if not re.fullmatch(r"\.\w{1,20}", suffix) or suffix.lower() in (".xmp", ".json") or has_image_suffix(suffix):
            raise DataError(
                f"{self.extension!r} cannot be the extension of a caption's file; use one such as .caption."
            )
        return suffix


def export(store: Store, paths: Sequence[Path] | None, to: Destination, choices: Choices) -> ExportReport:
    kind, suffix = to.kind(), to.suffix()
    if not 0 <= choices.min_confidence <= 1:
        raise DataError(f"A confidence lies between 0 and 1, not {choices.min_confidence}.")
    if kind == "xmp" and (choices.trigger or choices.suffix):
        raise DataError("--trigger and --suffix are for training sets, and no part of a description; leave them out.")
    if choices.model_keywords:
        checked_count(choices.model_keywords)
        if kind == "txt" and not to.into:
            raise DataError("A .txt has no place for --model-keywords; give --format xmp, or export a table.")
    elif choices.terms:
        raise DataError("--terms is the list that --model-keywords are chosen from; give their number too.")
    if choices.status_column is not None:
        tables.check_status_column(choices.status_column, bool(to.into) or kind in _TABLES)
    choices = choices if "description" in to.parts() else replace(choices, part=to.parts()[0])
    if not choices.group.leads:
        batches.follow(store, choices.group, choices.device)
        return Run(store, [], choices).report(None)
    with batches.leading(store, choices.group):
        return _export(store, paths, to, choices, kind, suffix)


def _export(
    store: Store, paths: Sequence[Path] | None, to: Destination, choices: Choices, kind: str, suffix: str
) -> ExportReport:
    if paths is not None:
        captioning.require_images(paths, choices.ignore)
    if to.into:
        run = Run(store, paths or [], choices)
        catalogue.fill(run, to.into, to.columns)
        return run.report(to.into)
    run = Run(store, _known_images(store) if paths is None else paths, choices)
    if kind in _TABLES:
        return run.report(tables.write(run, kind, to.out))
    if kind == "xmp":
        per_image.write_metadata(run, to.parts(), to.out, cast(Naming | None, to.sidecar_name), to.embed)
    else:
        per_image.write_texts(run, to.out, suffix)
    return run.report(to.out, to.embed)


def _known_images(store: Store) -> list[Path]:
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
