"""A pretrained decoder's model, field files and a feedback archive of an earlier release open whole.

The toy backbone is random, and its learning may change, so none of its captions is pinned.
"""

import shutil
from pathlib import Path

import pytest
from write_stored_sample import FIRST_SAMPLE, MENU, SENTENCES, unpack_sample

from pyro_kacap import Captioner, Workspace

SAMPLES = [file for file in sorted(FIRST_SAMPLE.parent.glob("*_by_*.zip")) if "3235c6b" not in file.name]
FEEDBACK = [
    (MENU[0], (), "menu", True),
    (MENU[1], ("hot dog",), "menu", True),
    (None, ("hot dog", "sand"), "menu", True),
    *((sentence, (), "menu", False) for sentence in SENTENCES),
]


@pytest.fixture(params=SAMPLES, ids=lambda sample: sample.stem)
def workspace(request, tmp_path, monkeypatch):
    unpack_sample(request.param, tmp_path, monkeypatch)
    return Workspace("pretrained")


def feedback_of(workspace):
    return [(item.caption, item.keywords, item.field, item.has_image) for item in workspace.feedback()]


def assert_knows_the_menu(model, name="menu"):
    assert [(field.name, field.images, field.sentences) for field in model.fields] == [(name, 3, 2)]
    assert model.fields[0].units > 0
    model.export_field(name, "again.field")  # which holds the field's lesson
    assert all(text.encode() in Path("again.field").read_bytes() for text in MENU + SENTENCES)
    caption = model.caption("menu/0.png", "red ball")
    assert (caption.field, "red ball" in caption.text) == (name, True)


def test_the_workspace_has_its_history_feedback_and_field(workspace):
    history = [(version.kind, version.learned, version.current) for version in workspace.history()]
    assert history == [("starter", 0, False), ("fit", 0, False), ("update", 5, True)]
    assert (feedback_of(workspace), workspace.status().pending, workspace.info().decoder) == (FEEDBACK, 0, "vlm")
    report = workspace.load().report
    assert (report.captioned, report.keywords_only, report.sentences, report.fields) == (2, 1, 2, ("menu",))
    assert len(report.elbo_terms) == report.steps > 0
    assert_knows_the_menu(workspace.load())
    assert workspace.load(1).caption("menu/0.png").text


def test_its_model_can_be_imported_and_saved_again(workspace):
    Workspace("other").import_model("pretrained/versions/2")
    Workspace("other").load().save("saved")
    assert_knows_the_menu(Captioner.load("saved"))


@pytest.mark.parametrize("precision", ["", "float32"])  # then features differ, as they do between CPUs
def test_its_field_can_be_taught_further(workspace, monkeypatch, precision):
    monkeypatch.setenv("KACAP_PRECISION", precision)
    workspace.teach("menu/2.png", caption="A hot dog lies on the coal.", field="menu")
    model = workspace.load(workspace.update(force=True).version.number)
    assert [(field.name, field.images, field.sentences) for field in model.fields] == [("menu", 3, 2)]


def test_the_field_file_of_the_pretrained_decoder(workspace):
    assert_knows_the_menu(workspace.load(1).import_field("menu.field", "theirs"), "theirs")


def test_the_field_file_of_a_small_decoder(workspace):
    caption = Workspace("workspace").load(1).import_field("scans.field").caption("images/2.png")
    assert (caption.text, caption.field) == ("Axial MRI shows a 3.5 cm lesion.", "field-1")


def test_the_archive_holds_all_feedback_and_its_images(workspace):
    assert workspace.import_feedback("feedback.zip").unchanged == 5
    other = Workspace("other")
    other.import_model("workspace/versions/1")
    assert (other.import_feedback("feedback.zip").added, feedback_of(other)) == (5, FEEDBACK)
    [found] = other.caption("menu/0.png")
    assert found.person_caption == MENU[0]
    shutil.rmtree("menu")
    assert other.update(force=True).version.learned == 3  # a small model leaves the sentences pending
