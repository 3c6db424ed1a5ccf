import shutil
from pathlib import Path

import pytest
from PIL import Image

from pyro_kacap.data import store_image
from pyro_kacap.errors import DataError, WorkspaceError
from pyro_kacap.text import MAX_CAPTION_CHARACTERS


def labels(workspace):
    return [(item.keywords, item.caption) for item in workspace.feedback()]


def test_the_models_caption_is_never_stored(workspace):
    (captioned,) = workspace.caption("a.png", "red, field")
    assert captioned.result.text == "a field red picture"
    assert labels(workspace) == [(("red", "field"), None)]


def test_a_batch_is_recorded_only_on_request(workspace):
    list(workspace.caption(["a.png", "b.png"], "field"))
    assert labels(workspace) == []
    list(workspace.caption(["a.png", "missing.png", "b.png"], "field", record=True))
    assert labels(workspace) == [(("field",), None)] * 2


def test_storing_keywords_or_a_caption_never_drops_the_other(workspace):
    workspace.teach("a.png", keywords="typo")
    workspace.teach("a.png", caption="A red field.")
    assert labels(workspace) == [(("typo",), "A red field.")]
    workspace.teach("a.png", keywords="poppies")
    assert labels(workspace) == [(("poppies",), "A red field.")]


def test_trying_keywords_adds_them_to_those_that_are_stored(workspace, caplog):
    workspace.teach("a.png", keywords="poppies, red")
    list(workspace.caption("a.png", "Red, meadow"))
    assert labels(workspace) == [(("poppies", "red", "meadow"), None)]
    list(workspace.caption("a.png", [f"w{number}" for number in range(99)]))
    assert labels(workspace) == [(("poppies", "red", "meadow"), None)]
    assert "too many keywords" in caplog.text


def test_what_newer_feedback_replaces_can_be_had_back_by_its_owner_alone(workspace):
    workspace.teach("a.png", keywords=["Rivera, Ana", "red"], caption="First.")
    workspace.teach("a.png", keywords="red", caption="Second.")
    assert {(text.part, text.text) for text in workspace.replaced()} == {
        ("caption", "First."),
        ("keywords", '"Rivera, Ana", red'),
    }
    assert {file.stat().st_mode & 0o077 for file in (workspace.folder / "replaced").iterdir()} == {0}
    workspace.delete_feedback([workspace.teach("a.png", caption="First.").id])
    assert "First." not in [text.text for text in workspace.replaced()]
    assert (workspace.forget_replaced(), workspace.replaced()) == (2, [])


def test_feedback_follows_content_and_not_the_name(workspace):
    first = workspace.teach("a.png", keywords="red")
    assert workspace.teach(shutil.copy("a.png", "copy.png"), keywords="crimson").id == first.id
    assert workspace.teach(shutil.copy("b.png", "a.png"), keywords="green").id != first.id


def test_feedback_needs_no_file(workspace):
    workspace.teach("a.png", keywords="red")
    workspace.teach(Image.new("RGB", (8, 8), "pink"), keywords="pink")
    Path("a.png").unlink()
    workspace.update()
    assert workspace.load().knows == ["starter", "red", "pink"]


def test_saying_the_same_again_leaves_nothing_pending(workspace):
    workspace.teach("a.png", keywords="red")
    workspace.update()
    assert not workspace.teach("a.png", keywords=" red, ").pending
    assert workspace.teach("a.png", keywords="crimson").pending


def test_correcting_changes_only_what_is_given(workspace):
    item = workspace.teach("a.png", keywords="red", caption="A field.")
    assert workspace.correct_feedback(item.id, caption="A meadow.").keywords == ("red",)
    assert workspace.correct_feedback(item.id, caption="").caption is None
    with pytest.raises(DataError, match="feedback delete"):
        workspace.correct_feedback(item.id, keywords="")
    assert labels(workspace) == [(("red",), None)]


def test_deleting_is_all_or_nothing_and_erases_the_image(workspace):
    item = workspace.teach("a.png", caption="A private matter.")
    with pytest.raises(WorkspaceError, match="no feedback 7"):
        workspace.delete_feedback([item.id, 7])
    file, copy = workspace.folder / "kacap.sqlite", store_image("a.png").data
    assert copy[:200] in file.read_bytes()
    workspace.delete_feedback([item.id])
    assert copy[:200] not in file.read_bytes()
    assert b"private" not in file.read_bytes()


def test_a_new_item_is_not_mistaken_for_a_deleted_one(workspace):
    item = workspace.teach("a.png", keywords="red")
    workspace.update()
    workspace.delete_feedback([item.id])
    assert workspace.teach("b.png", keywords="green").pending


def test_an_overlong_caption_is_refused(workspace):
    with pytest.raises(DataError, match=f"{MAX_CAPTION_CHARACTERS:,}"):
        workspace.teach("a.png", caption="x" * (MAX_CAPTION_CHARACTERS + 1))


def test_a_table_keeps_each_images_last_caption_and_imports_once(workspace, caplog):
    Path("bad.png").write_bytes(b"no image")
    Path("t.csv").write_text(
        "image,keywords,caption\na.png,,First.\na.png,,Second.\na.png,red,\nb.png,green,\nbad.png,x,\ngone.png,x,\n"
    )
    assert workspace.update("t.csv").version.number == 1
    assert labels(workspace) == [(("red",), "Second."), (("green",), None)]
    for said in ("replaced 1 earlier caption", "bad.png", "gone.png"):
        assert said in caplog.text
    assert workspace.update("t.csv").version is None
