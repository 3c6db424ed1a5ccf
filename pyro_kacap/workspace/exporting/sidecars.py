"""Exporting a text file for each image."""

from itertools import groupby
from pathlib import Path

from pyro_kacap.data.rewriting import Original
from pyro_kacap.workspace import provenance, replaced
from pyro_kacap.workspace.authorship import Origin, Place
from pyro_kacap.workspace.exporting.run import Run
from pyro_kacap.workspace.provenance import Provenance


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
