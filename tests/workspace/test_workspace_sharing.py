import io
import json
import random
import shutil
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from pyro_kacap import DataError, KacapError, Workspace


def said(workspace):
    return [(item.keywords, item.caption, item.field, item.has_image) for item in workspace.feedback()]


@pytest.fixture
def colleague(project):
    other = Workspace(project / "other")
    other.teach("a.png", caption="Red.", keywords="poppy, red", field="flags")
    other.teach("b.png", caption="Green 腫瘍.")
    Path("style.txt").write_text("A quay.")
    other.teach_sentences("style.txt", "views")
    other.export_feedback("theirs.zip")
    return other


def repack(change, compression=zipfile.ZIP_DEFLATED):
    """``change`` is given the manifest, and the other members by name."""
    with zipfile.ZipFile("theirs.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop("feedback.json"))
    change(manifest, members)
    with zipfile.ZipFile("theirs.zip", "w", compression, compresslevel=1) as archive:
        for name, data in ({"feedback.json": json.dumps(manifest)} | members).items():
            archive.writestr(name, data)


def png(width):
    Image.new("RGB", (width, 1)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def test_feedback_travels_whole_and_without_the_senders_folders(workspace, colleague, project):
    with zipfile.ZipFile("theirs.zip") as archive:
        assert project.name.encode() not in archive.read("feedback.json")
    Path("a.png").unlink()
    assert workspace.import_feedback("theirs.zip").added == 3
    assert said(workspace) == said(colleague)
    workspace.update()
    colleague.update()
    assert workspace.load().taught == colleague.load().taught
    again = workspace.import_feedback("theirs.zip")
    assert (again.added, again.changed, again.unchanged, again.conflicts) == (0, 0, 3, ())
    assert workspace.status().pending == 0


def test_a_name_from_an_archive_is_not_taken_for_a_file_here(workspace, colleague):
    workspace.import_feedback("theirs.zip")
    with pytest.raises(DataError, match="knows of no image"):
        workspace.export()
    assert workspace.export("a.png", out="out.csv").by_person == 1  # recognised by its content


def test_a_merge_fills_gaps_lists_conflicts_and_overwrites_only_when_told(workspace, colleague):
    workspace.teach("a.png", caption="Scarlet.", keywords="red, poppy")
    workspace.teach("b.png", keywords="lawn")
    report = workspace.import_feedback("theirs.zip")
    assert [(c.id, c.part, c.ours, c.theirs) for c in report.conflicts] == [(1, "caption", "Scarlet.", "Red.")]
    assert (report.added, report.changed, report.unchanged) == (1, 1, 1)
    assert said(workspace)[:2] == [(("red", "poppy"), "Scarlet.", None, True), (("lawn",), "Green 腫瘍.", None, True)]
    assert workspace.import_feedback("theirs.zip", overwrite=True).conflicts == report.conflicts
    assert said(workspace)[0] == (("red", "poppy"), "Red.", "flags", True)


def test_an_export_replaces_no_file(colleague):
    with pytest.raises(DataError, match="exists already"):
        colleague.export_feedback("captions.csv")
    assert Path("captions.csv").read_text().startswith("image,caption")


DAMAGE = {
    "upgrade kacap": lambda manifest, _: manifest.update(format=2, items="something new"),
    "items 1 digest": lambda manifest, _: manifest["items"][1].update(digest="../../outside"),
    "items 0 keywords": lambda manifest, _: manifest["items"][0].update(keywords=[1]),
    "item 2: The caption has": lambda manifest, _: manifest["items"][1].update(caption="x" * 10_001),
    "item 3 is incomplete": lambda manifest, _: manifest["items"][2].update(field=None),
    "an image twice": lambda manifest, _: manifest["items"].append(manifest["items"][0]),
    "it lacks images/": lambda _, members: members.popitem(),
    "no small PNG": lambda _, members: members.update({max(members): b"junk"}),
    "is no small PNG": lambda _, members: members.update({max(members): png(5_000)}),
    "past the limit": lambda _, members: members.update({max(members): bytes(20_000_001)}),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_archive_is_refused_whole(workspace, colleague, message):
    repack(DAMAGE[message])
    with pytest.raises(DataError, match=message):
        workspace.import_feedback("theirs.zip")
    assert not workspace.folder.exists()


def test_an_archive_that_swells_is_refused_before_it_is_read(workspace):
    with zipfile.ZipFile("bomb.zip", "w") as archive:
        archive.writestr("feedback.json", "{}")
        archive.getinfo("feedback.json").file_size = 10**9  # only the directory says so
    for take_in in (workspace.import_feedback, workspace.import_model):
        with pytest.raises(DataError, match="would unpack to 1,000 MB"):
            take_in("bomb.zip")


def test_a_changed_byte_is_refused_or_harmless(workspace, colleague):
    whole, rng = Path("theirs.zip").read_bytes(), random.Random(0)
    workspace.import_feedback("theirs.zip")
    for _ in range(100):
        at = rng.randrange(len(whole))
        Path("bad.zip").write_bytes(whole[:at] + bytes([whole[at] ^ rng.randrange(1, 256)]) + whole[at + 1 :])
        try:
            assert workspace.import_feedback("bad.zip").unchanged == 3
        except DataError as error:
            assert "bad.zip" in str(error)


def test_no_member_is_written_by_its_name(workspace, colleague, tmp_path):
    repack(lambda _, members: members.update({"../escaped.txt": b"x", str(tmp_path / "absolute.txt"): b"x"}))
    before = set(tmp_path.rglob("*"))
    workspace.import_feedback("theirs.zip")
    assert all(path.is_relative_to(workspace.folder) for path in set(tmp_path.rglob("*")) - before)


@pytest.mark.parametrize("in_a_folder", [False, True])
def test_a_zipped_model_is_imported(workspace, colleague, project, in_a_folder):
    colleague.update()
    model = colleague.info().model
    shutil.make_archive("model", "zip", *((model.parent, model.name) if in_a_folder else (model,)))
    assert workspace.import_model("model.zip").details["from"] == str(project / "model.zip")
    assert workspace.fields() == colleague.fields()


def test_a_wrong_zip_is_named_and_creates_no_workspace(workspace, colleague):
    colleague.update()
    shutil.make_archive("all", "zip", colleague.folder)
    (colleague.info().model / "weights.safetensors").write_text("")
    shutil.make_archive("empty", "zip", colleague.info().model)
    for file, message in {
        "all.zip": "holds several models",
        "theirs.zip": "holds no model",
        "empty.zip": "is damaged",
        "a.png": "is damaged or not a zip",
    }.items():
        with pytest.raises(KacapError, match=f"{file} {message}"):
            workspace.import_model(file)
    with pytest.raises(DataError, match="holds no feedback"):
        workspace.import_feedback("all.zip")
    assert not workspace.folder.exists()
