"""Exporting each caption to its own image: as a text file, in an XMP sidecar, or in the image itself."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from pyro_kacap.data.metadata.photo import Metadata
from pyro_kacap.data.records import Part
from pyro_kacap.data.rewriting import Original
from pyro_kacap.data.sidecars import Naming
from pyro_kacap.errors import DataError
from pyro_kacap.workspace.authors import provenance
from pyro_kacap.workspace.authors.authorship import Origin, Place
from pyro_kacap.workspace.authors.provenance import Provenance
from pyro_kacap.workspace.exporting.run import Run
from pyro_kacap.workspace.storage import identity, replaced


def write_texts(run: Run, out: Path | None, suffix: str) -> None:
    for chunk in run.captioned():
        targets = []
        for found in chunk:
            file = run.nearby.sidecar(found.job.path, suffix, run.mirrored(found, out))
            with run.failing_alone(file):
                if _is_wanted(run, found, original := Original(file)):
                    targets.append((found, original))
        for _, alike in groupby(targets, key=lambda target: target[1].path.parent):
            _write(run, list(alike))


def _is_wanted(run: Run, found: Provenance, original: Original) -> bool:
    """Whether the file is to be written. That of an image which is left out is removed, or named."""
    place, text = Place.beside(original.path), provenance.text_in(original.path)
    if run.leaves_out(found):
        # An earlier export's file would keep the image in the data set.
        origin = found.authors.origin(text, place) if text else Origin.PERSON
        if run.removes(found, origin, original.path):
            run.keep_safe(found, text or "", place, origin)
            original.remove()
            run.tally["removed"] += 1
        return False
    if text is None and run.choices.overwrite:
        replaced.keep_file(run.store, found.job.path, original.path)
    return run.may_replace(found, place, [(text, None)] * (text != ""))


def _write(run: Run, targets: list[tuple[Provenance, Original]]) -> None:
    """The files of one folder."""
    with run.failing_alone(targets[0][1].path):
        run.note_exports([(found, Place.beside(original.path)) for found, original in targets])
        for found, original in targets:
            with run.failing_alone(original.path):
                if provenance.text_in(original.path) != run.text(found):
                    with original.rewriting() as file:
                        file.write(f"{run.text(found)}\n".encode(errors="replace"))
                run.count(found)


def write_metadata(run: Run, parts: Sequence[Part], out: Path | None, naming: Naming | None, embedding: bool) -> None:
    for chunk in run.captioned():
        for found in chunk:
            image = found.job.path
            file = image if embedding else run.nearby.xmp_sidecar(image, run.mirrored(found, out), naming)
            with run.failing_alone(file):
                _describe(run, found, Original(file, keep_date=embedding), parts)


def _describe(run: Run, found: Provenance, original: Original, parts: Sequence[Part]) -> None:
    image, left_out = found.job.path, run.leaves_out(found)
    metadata = Metadata(original.path, inside := _inside(image, original.path))
    places = [Place.beside(original.path, part) for part in parts]
    if left_out:
        texts = {part: "" for part in parts if _is_withdrawn(run, found, metadata, part)}
    else:
        texts = {part: found.caption or "" for part in parts if _may_write(run, found, metadata, part)}
    added, dropped = _keyword_changes(found, metadata, places[0], () if left_out else found.job.keywords)
    suggested = run.model_keywords(image) if run.choices.model_keywords else None
    if (
        (added or suggested) and inside and not metadata.keywords
    ):  # the sidecar takes over the image's keywords, with our copies
        within = Place.beside(image, parts[0])
        ours = [keyword for keyword in inside.keywords if found.authors.is_copied_keyword(keyword, within)]
        dropped = _keyword_changes(found, inside, within, ())[1]
        added += [keyword for keyword in ours if keyword not in (*added, *dropped)]
    run.note_exports([(found, place) for place in places if place.part in texts and not left_out])
    is_new = suggested is not None and not metadata.has_model_keywords(suggested)
    if added or dropped or is_new or (texts and not metadata.says(texts, found.source)):
        if not run.choices.overwrite and (loss := metadata.loss()):
            raise DataError(f"{image} would lose {loss}; export a sidecar for it, or give --overwrite.")
        for part in texts:
            for held in (held for held in metadata.held(part) if held.boilerplate):
                replaced.keep_text(run.store, image, original.path, part, held.text)
        with run.store.writing() as db:
            found.authors.note_keywords(db, added, places[0])
            if original.path == image:
                identity.outlive_metadata(db, image, found.job.digest)
        with original.rewriting() as file:
            metadata.write(file, texts, found.source, added, dropped, model_keywords=suggested, inherit=inside)
    if texts and not left_out:
        run.count(found)


def _may_write(run: Run, found: Provenance, metadata: Metadata, part: Part) -> bool:
    held = [(each.text, each.source) for each in metadata.held(part) if not each.boilerplate or each.source]
    return run.may_replace(found, Place.beside(metadata.path, part), held)


def _is_withdrawn(run: Run, found: Provenance, metadata: Metadata, part: Part) -> bool:
    """Of an image that is left out: its text is a copy of deleted feedback. Another export's text is only named."""
    place = Place.beside(metadata.path, part)
    origins = {found.authors.origin(each.text, place, each.source) for each in metadata.held(part)}
    if origins == {Origin.FEEDBACK_COPY}:
        return True
    run.stale += [metadata.path] * bool(origins & {Origin.MODEL, Origin.FEEDBACK_COPY})
    return False


def _keyword_changes(
    found: Provenance, metadata: Metadata, place: Place, wanted: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Those to add; and those that an export took from the feedback, which no longer has them."""
    current = {*found.job.keywords, *(found.feedback.keywords if found.feedback else ())}
    dropped = [k for k in metadata.keywords if k not in current and found.authors.is_copied_keyword(k, place)]
    present = {keyword.lower() for keyword in metadata.keywords if keyword not in dropped}
    return [keyword for keyword in wanted if keyword.lower() not in present], dropped


def _inside(image: Path, target: Path) -> Metadata | None:
    """A sidecar is still written for an image whose own metadata is damaged."""
    with suppress(DataError):
        return None if target == image else Metadata(image)
    return None
