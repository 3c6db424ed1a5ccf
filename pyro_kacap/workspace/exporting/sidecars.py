"""Exporting a file for each image: text, or XMP beside the image or in it."""

from collections.abc import Callable
from pathlib import Path

from pyro_kacap.data.metadata.embedded import embed, is_description, read_embedded
from pyro_kacap.data.sidecars import TEXT_SUFFIXES, read_xmp
from pyro_kacap.data.writers import replacing
from pyro_kacap.workspace import identity, kept_captions, provenance
from pyro_kacap.workspace.exporting.run import Run
from pyro_kacap.workspace.kept_captions import absolute, note_written
from pyro_kacap.workspace.provenance import Provenance

Placing = Callable[[Provenance], Path]


def write_texts(run: Run, out: Path | None, suffix: str) -> None:
    place_of = _placing(run, out, suffix)
    for chunk in run.captioned():
        targets, stale = [], list[Path]()
        with run.store.writing() as db:  # noted first, so that a kill never leaves a file of ours unrecognised
            for found in chunk:
                digest, target = found.job.digest, provenance.read_sidecar(db, found.job.digest, place_of(found))
                if run.leaves_out(found):
                    if target.ours and target.text:  # an earlier export's file would keep the image in the data set
                        doubted = found.confidence is not None and target.by_model
                        (stale if doubted or run.choices.remove_stale else run.stale).append(target.path)
                elif target.ours or not run.keeps(found, target.text, target.path):
                    # A person's own text file must not come to look like ours by being copied.
                    if not _copies_a_text_file(run, found):
                        note_written(db, digest, run.text(found), by_model=run.is_nobodys(found), as_txt=True)
                    if not out and found.source != "file":
                        note_written(db, digest, provenance.place_text(target.path), by_model=False)
                    targets.append((found, target))
        for path in stale:
            with run.failing_alone(path):
                path.unlink(missing_ok=True)
                run.tally["removed"] += 1
        for found, target in targets:
            with run.failing_alone(target.path):
                if target.text != run.text(found):
                    with replacing(target.path) as file:
                        file.write(f"{run.text(found)}\n")
                run.tally[found.source] += 1


def write_xmp(run: Run, out: Path | None, embedding: bool) -> None:
    place_of = _placing(run, out, ".xmp")
    for chunk in run.captioned():
        for found in chunk:
            target = found.job.path if embedding else place_of(found)
            with run.failing_alone(target):
                _describe(run, found, target)


def _describe(run: Run, found: Provenance, target: Path) -> None:
    image, digest, caption = found.job.path, found.job.digest, found.caption or ""
    inside = read_embedded(image)
    packet = inside.packet if target == image else read_xmp(target)
    there = inside.description if target == image else packet.description
    with run.store.reading() as db:
        ours = provenance.is_our_description(there, packet.source, kept_captions.written(db, digest))
    if run.leaves_out(found):
        run.stale += [target] * ours
        return
    # XMP would hide a description in EXIF from most programs.
    theirs = "" if ours else there or (inside.in_exif if target == image else "")
    if is_description(theirs) and run.keeps(found, theirs, target):
        return
    # A program that finds keywords in XMP no longer looks for the image's others.
    keywords = [*inside.keywords, *found.job.keywords] if found.job.keywords else []
    if (there, packet.source) != (caption, found.source) or not {*map(str.casefold, keywords)} <= {
        *map(str.casefold, packet.keywords)
    }:
        with run.store.writing() as db:
            digest = identity.outlive_metadata(db, image, digest) if target == image else digest
            if not _copies_a_text_file(run, found):
                note_written(db, digest, caption, by_model=found.source == "model", as_txt=True)
        data = packet.with_caption(caption, keywords, found.source)
        if target == image:
            embed(image, data)
        else:
            with replacing(target) as file:
                file.buffer.write(data)
    run.tally[found.source] += 1


def _copies_a_text_file(run: Run, found: Provenance) -> bool:
    in_text_file = found.found is not None and found.found.file.suffix.lower() in TEXT_SUFFIXES
    return in_text_file and found.is_from_file and run.text(found) == found.caption


def _placing(run: Run, out: Path | None, suffix: str) -> Placing:
    """Beside the image, or at its place in folders that mirror the images' under ``out``."""
    root = run.root() if out else None

    def place_of(found: Provenance) -> Path:
        image = found.job.path
        return run.nearby.sidecar(
            image, suffix, out / absolute(image).parent.relative_to(root) if out and root else None
        )

    return place_of
