"""What a release stored must open in every later one. The samples in ``stored`` are added to, and never rewritten.

A sample's name ends with the commit that wrote it. The two without one were written between releases.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from write_stored_sample import unpack_sample

from pyro_kacap import KacapError, Workspace
from pyro_kacap.learning import storage
from pyro_kacap.workspace.storage import database

SAMPLES = sorted(Path(__file__).with_name("stored").glob("*.zip"))
MRI, PET = (f"Axial {kind} shows a 3.5 cm lesion." for kind in ("MRI", "PET"))


@pytest.fixture(params=SAMPLES, ids=lambda sample: sample.stem)
def workspace(request, tmp_path, monkeypatch):
    unpack_sample(request.param, tmp_path, monkeypatch)
    return Workspace(tmp_path / "workspace")


def test_the_current_formats_have_a_sample():
    name = f"workspace_{database.FORMAT_VERSION}_model_{storage.FORMAT_VERSION}"
    assert name in [file.stem.partition("_by_")[0] for file in SAMPLES], "Add one with write_stored_sample.py."


def test_the_history_and_the_feedback_are_whole(workspace):
    assert [(version.kind, version.parent, version.current) for version in workspace.history()] == [
        ("starter", None, False),
        ("fit", None, False),
        ("fit", 1, False),
        ("update", 1, True),
    ]
    assert [(item.caption, item.keywords, item.pending) for item in workspace.feedback()] == [
        (MRI, (), False),
        (MRI, (), False),
        (PET, (), True),
        (None, ("PET", "3.5 cm"), True),
    ]


def test_a_read_only_workspace_stays_readable_and_as_it_was(workspace, monkeypatch):
    file, connect = workspace.folder / "kacap.sqlite", sqlite3.connect
    stored, items = file.read_bytes(), workspace.feedback()

    def read_only(path, **options):  # file permissions would not bind the superuser
        return connect(f"{file.as_uri()}?mode=ro", uri=True, **options) if path == file else connect(path, **options)

    monkeypatch.setattr(sqlite3, "connect", read_only)
    assert Workspace(workspace.folder).feedback() == items
    assert [found.result.text for found in workspace.caption("images")][2] == MRI
    with pytest.raises(KacapError, match="permissions"):
        workspace.teach("images/0.png", caption="A ball.", field="toys")
    assert file.read_bytes() == stored


def test_the_first_write_brings_the_format_up_to_date_and_loses_nothing(workspace):
    history, items = workspace.history(), workspace.feedback()
    added = workspace.teach("images/0.png", caption="A ball.", field="toys")
    assert (workspace.history(), workspace.feedback(), added.field) == (history, [*items, added], "toys")
    with closing(sqlite3.connect(workspace.folder / "kacap.sqlite")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (database.FORMAT_VERSION,)


def test_both_decoders_and_the_update_caption_as_they_did(workspace):
    for version in (1, 2, 3):
        model = workspace.load(version)
        assert model.caption("images/0.png").text == "A red ball lies on the snow."
        assert model.caption("images/1.png").text == "A green ball lies on the coal."
    assert workspace.load().caption("images/2.png").text == MRI


def test_a_stored_field_can_be_renamed_dropped_and_taken_in_again(workspace):
    workspace.rename_field("field-1", "scans")
    assert [item.field for item in workspace.feedback()] == ["scans", "scans", None, None]
    workspace.export_field("scans", "renamed.field")
    workspace.drop_field("scans")
    assert (workspace.fields(), workspace.status().pending) == ((), 4)
    workspace.import_field("renamed.field", "theirs")
    workspace.delete_feedback(item.id for item in workspace.feedback())
    [found] = workspace.caption("images/2.png", field="theirs")
    assert (found.result.text, found.result.field) == (MRI, "theirs")


def test_pending_feedback_is_learned_from_the_stored_copies_of_its_images(workspace):
    assert workspace.update(force=True).version.learned == 4
    assert workspace.status().pending == 0


def test_exported_files_are_still_recognised(workspace, request):
    Path("images/0.txt").write_text("A person's own words.")
    report = workspace.export("images", out="captions.csv")
    # Later samples note the path of each export, so in this moved folder the edit counts as another program's text.
    in_place = request.node.callspec.params["workspace"].stem.partition("_by_")[2] in ("", "3235c6b")
    assert (report.by_person, report.from_files, report.by_model) == ((1, 0, 2) if in_place else (0, 1, 2))
    assert "A person's own words." in Path("captions.csv").read_text("utf-8-sig")
