"""A new export still tells the files that an earlier release wrote from what a person wrote."""

from pathlib import Path
from unittest.mock import Mock

import pytest
from write_stored_sample import EXPORTS, FIRST_SAMPLE, TAUGHT, unpack_sample

from pyro_kacap import EditedTableError, Workspace

SAMPLES = sorted(FIRST_SAMPLE.parent.glob("*_by_*.zip"))
CASES = [(s, kind) for s in SAMPLES for kind in EXPORTS if "3235c6b" not in s.name or kind in ("txt", "csv")]
FILES = {"txt": "{}.txt", "xmp": "{}.xmp", "embedded": "{}.png", "csv": "captions.csv", "into": "catalogue.csv"}


def name_of(case):
    return f"{case[0].stem}-{case[1]}"


@pytest.fixture(params=CASES, ids=name_of)
def kind(request, tmp_path, monkeypatch):
    unpack_sample(request.param[0], tmp_path, monkeypatch)
    return request.param[1]


def file_of(kind, number):
    return Path("exported", kind, FILES[kind].format(number))


def export(kind, **options):
    return Workspace("exporting").export(Path("exported", kind), **EXPORTS[kind], **options)


def test_what_it_wrote_is_refreshed(kind):
    assert TAUGHT.encode() in file_of(kind, 1).read_bytes()
    Workspace("exporting").teach(Path("exported", kind, "1.png"), caption="Her second thoughts.")
    report = export(kind, prefix="Shown:")
    assert (report.by_person, report.from_files, report.by_model, report.kept) == (1, 0, 2, 0)
    assert b"Her second thoughts." in file_of(kind, 1).read_bytes()
    assert all(b"Shown:" in file_of(kind, number).read_bytes() for number in (0, 2))


def test_the_models_captions_in_it_are_not_taken_for_feedback(kind, monkeypatch):
    workspace = Workspace("exporting")
    monkeypatch.setattr("pyro_kacap.workspace.versions.updating.update", lambda *_, **__: Mock())  # no training
    taught = [(item.id, item.revision, TAUGHT) for item in workspace.feedback()]
    workspace.update(file_of(kind, 0) if kind in ("csv", "into") else Path("exported", kind))
    assert [(item.id, item.revision, item.caption) for item in workspace.feedback()] == taught


@pytest.mark.parametrize("kind", [case for case in CASES if case[1] != "embedded"], indirect=True, ids=name_of)
def test_what_a_person_edited_since_is_kept(kind):
    file = file_of(kind, 2)
    file.write_bytes(edited := file.read_bytes().replace(b"A blue ball", b"Piet's ball"))
    assert b"Piet's ball" in edited
    if kind == "csv":
        with pytest.raises(EditedTableError):
            export(kind, prefix="Shown:")
    else:
        export(kind, prefix="Shown:")
    assert b"Piet's ball lies on the snow." in file.read_bytes()
