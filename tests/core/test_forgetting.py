"""What a person deleted or replaced is in no file that kacap hands to others."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import vlm_world
from PIL import Image
from toy_world import scans

from pyro_kacap import Captioner, Feedback, Gallery, KacapError, Workspace
from pyro_kacap.learning.update import held_out, stages
from pyro_kacap.workspace.storage import forgetting

SECRET, OTHER = "A cyst of Zorblat lies on the snow.", "Axial PET shows a lesion."
SENTENCES = ["A hot dog for Quimby.", "A hot dog on the sand."]
pytestmark = pytest.mark.usefixtures("world")


@pytest.fixture(scope="module", params=["mc3", "vlm"])
def prepared(request, world, tmp_path_factory):
    """Version 2 learned SECRET, OTHER and two sets of keywords. Version 3 has its field under another name."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "vlm":
        model = Captioner(vlm_world.untrained(gain=0.0), {"precisions": [], "epochs": [], "sources": []})
    else:
        model = request.getfixturevalue("fitted")
    model.save(folder / "base")
    (workspace := Workspace(folder / "workspace")).import_model(folder / "base")
    shutil.rmtree(folder / "workspace/versions/0")
    (folder / "images").mkdir()
    labels = [{"caption": SECRET}, {"caption": OTHER}, {"keywords": "Wexford, coal"}, {"keywords": "cyst"}]
    for number, (colour, label) in enumerate(zip(["yellow", "magenta", "cyan", "grey"], labels, strict=True)):
        Image.new("RGB", (24, 24), colour).save(folder / f"images/{number}.png")
        workspace.teach(folder / f"images/{number}.png", field="first", **label)
    if request.param == "vlm":
        (folder / "style.txt").write_text("\n".join(SENTENCES))
        workspace.teach_sentences(folder / "style.txt", "first")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(held_out, "FEWEST_TO_CROSS_VALIDATE", 99)  # it would triple the time
        workspace.update(force=True)
    workspace.rename_field("first", "scans")
    return folder


@pytest.fixture
def workspace(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Workspace("workspace")


def holders(text, *others):
    """The files with that text, among the models, the database and ``others``."""
    files = [*Path("workspace/versions").rglob("*"), Path("workspace/kacap.sqlite"), *map(Path, others)]
    return [str(file) for file in files if file.is_file() and text.lower().encode() in file.read_bytes().lower()]


def handed_out(workspace, text):
    workspace.export_field("scans", "out.field")
    workspace.load().save("saved")
    found = holders(text, "out.field", "saved/model.json")
    Path("out.field").unlink()
    shutil.rmtree("saved")
    return found


def lesson(workspace, name="scans"):
    return next(each.lesson for each in workspace.load()._posterior.fields.values() if each.name == name)


def as_the_last_release_wrote_it():
    for file in Path("workspace/versions").glob("*/model.json"):
        description = json.loads(file.read_bytes()) | {"format": 2, "diffuse_fields": []}
        del description["landmark_identities"]
        for field in description["fields"]:
            del field["identities"], field["typed"]
        file.write_text(json.dumps(description))


def on_the_page(workspace):
    list((gallery := Gallery(workspace, "images")).index())
    gallery.revise(gallery.search("0.png")[1][0].id, ("", SECRET), ("", ""))


WAYS = {
    "delete": lambda workspace: workspace.delete_feedback([1]),
    "correct": lambda workspace: workspace.correct_feedback(1, caption="A cyst."),
    "keywords instead": lambda workspace: workspace.correct_feedback(1, caption="", keywords="cyst"),
    "newer feedback": lambda workspace: workspace.teach("images/0.png", caption="A cyst."),
    "page": on_the_page,
}


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_caption_that_goes_leaves_every_version_and_the_others_stay(workspace, way, older):
    if older:
        as_the_last_release_wrote_it()
    assert len(holders("Zorblat")) == 3
    WAYS[way](workspace)
    assert holders("Zorblat") == handed_out(workspace, "Zorblat") == []
    assert OTHER in lesson(workspace).captions
    assert "cyst" in workspace.load()._decoder.words  # other feedback has it


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize("left", [None, "coal"])
def test_keywords_leave_the_weak_labels_and_what_an_export_asks_for(workspace, older, left):
    if older:
        as_the_last_release_wrote_it()
    list(workspace.caption(["images/2.png"] * 2, "Wexford, coal"))
    workspace.correct_feedback(3, keywords=left) if left else workspace.delete_feedback([3])
    assert holders("Wexford") == handed_out(workspace, "Wexford") == []
    assert {SECRET, OTHER} <= set(lesson(workspace).captions)
    workspace.export("images", out="out.csv")
    assert holders("Wexford", "out.csv") == []


@pytest.mark.parametrize("prepared", ["vlm"], indirect=True)
def test_a_deleted_sentence_leaves_its_lesson(workspace):
    workspace.delete_feedback([5])
    assert handed_out(workspace, "Quimby") == []
    assert SENTENCES[1] in lesson(workspace).captions
    assert workspace.fields()[0].sentences == lesson(workspace).sentences == 1


def test_only_the_kept_captions_that_recite_it_go(workspace):
    def kept():
        with closing(sqlite3.connect("workspace/kacap.sqlite")) as db:
            return {json.loads(result)["text"] for (result,) in db.execute("SELECT result FROM captions")}

    recited, other, *_ = (file.result.text for file in workspace.caption("images", beam=1))
    assert recited == SECRET
    workspace.delete_feedback([1])
    assert other in kept()
    assert holders("Zorblat") == []


def test_the_model_captions_as_before_and_its_export_says_what_may_remain(workspace, caplog):
    before = workspace.load().caption("images/1.png").text
    assert before.startswith("Axial PET")
    workspace.export_field("scans", "before.field")
    assert "--rebuild" not in caplog.text
    workspace.delete_feedback([1])
    caplog.clear()
    workspace.export_field("scans", "after.field")
    assert "--rebuild" in caplog.text
    for model in (workspace.load(), Captioner.load("base").import_field("after.field")):
        assert model.caption("images/1.png").text == before


def test_an_imported_field_is_left_alone(workspace):
    workspace.export_field("scans", "own.field")
    workspace.import_field("own.field", "borrowed")
    workspace.rename_field("borrowed", "theirs")
    before = lesson(workspace, "theirs").captions
    workspace.delete_feedback([1, 3])
    assert lesson(workspace, "theirs").captions == before
    assert SECRET not in lesson(workspace).captions


def test_an_imported_model_is_left_alone(workspace):
    workspace.load().save("shared")
    workspace.import_model("shared")
    workspace.rename_field("scans", "theirs")
    workspace.delete_feedback([1])
    assert SECRET in lesson(workspace, "theirs").captions


def test_what_is_deleted_during_an_update_is_not_in_its_version(workspace, monkeypatch):
    def interrupted(self, *arguments, update=Captioner.update, **options):
        workspace.delete_feedback([1, item.id])
        return update(self, *arguments, **options)

    item = workspace.teach(scans(1, seed=5)[0][0], caption="Axial Yarrow.", field="scans")
    monkeypatch.setattr(stages, "planned_steps", lambda *_: 12)
    monkeypatch.setattr(Captioner, "update", interrupted)
    workspace.update(force=True)
    assert holders("Zorblat") == holders("Yarrow") == []


def test_the_next_command_finishes_what_a_kill_left(workspace, monkeypatch):
    def killed(file, description, rewrite=forgetting._rewrite):
        rewrite(file, description)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(forgetting, "_rewrite", killed)
        workspace.delete_feedback([1])
    assert holders("Zorblat")
    Workspace("workspace")
    assert holders("Zorblat") == []


def test_a_field_is_not_exported_while_deleted_text_cannot_be_taken_out(workspace, monkeypatch, caplog):
    def refuse(file, description):
        raise PermissionError(file)

    monkeypatch.setattr(forgetting, "_rewrite", refuse)
    workspace.delete_feedback([1])
    assert "is still in" in caplog.text
    with pytest.raises(KacapError, match="is still in"):
        workspace.export_field("scans", "out.field")
    assert not Path("out.field").exists()


def test_deleting_loads_no_torch(workspace):
    script = (
        "import sys, pyro_kacap as k; k.Workspace('workspace').delete_feedback([1]); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert holders("Zorblat") == []


def test_a_rehearsed_weak_label_does_not_become_a_persons_caption(workspace, monkeypatch):
    monkeypatch.setattr(stages, "planned_steps", lambda *_: 12)
    updated = workspace.load().update([Feedback(scans(1, seed=5)[0][0], caption=OTHER, field="scans")])
    assert sum(updated._posterior.fields[1].lesson.weak) == 2
