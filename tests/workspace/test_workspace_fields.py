import json
from pathlib import Path

import pytest
from workspace_fakes import FakeCaptioner

from pyro_kacap import DataError, Field, KacapError, Workspace


def taught(workspace):
    return {name: [lesson for lesson, _ in lessons] for name, lessons in workspace.load().taught.items()}


def states(workspace):
    return [(item.field, item.pending) for item in workspace.feedback()]


def learn(workspace, image, caption, field=None):
    workspace.teach(image, caption=caption, field=field)
    return workspace.update()


@pytest.fixture
def colleague(project):
    """Has taught the field "birds", and exported it."""
    other = Workspace(project / "other")
    learn(other, "c.png", "A wren.", "birds")
    other.export_field("birds", "birds.field")
    return other


def test_a_field_stays_until_another_is_named_and_moving_an_image_is_new_feedback(workspace):
    learn(workspace, "a.png", "Red.", "  cafe\u0301   signs ")
    assert workspace.fields() == (Field("café signs", 1, 0, 2),)
    assert not workspace.teach("a.png", caption="Red.").pending
    moved = workspace.teach("a.png", caption="Red.", field="flags")
    assert (moved.field, moved.pending) == ("flags", True)
    assert workspace.correct_feedback(moved.id, caption="Scarlet.").field == "flags"


def test_an_update_names_only_the_pending_items_that_have_no_field(workspace):
    learn(workspace, "a.png", "Red.")
    workspace.teach("b.png", caption="Green.", field="lawns")
    workspace.teach("c.png", caption="Black.")
    workspace.update(field="nights")
    assert taught(workspace) == {"field-1": ["Red."], "lawns": ["Green."], "nights": ["Black."]}
    assert states(workspace) == [(None, False), ("lawns", False), ("nights", False)]


def test_a_rebuild_keeps_fields_apart_with_their_names(workspace):
    learn(workspace, "a.png", "Red.")
    learn(workspace, "b.png", "Green.")
    learn(workspace, "c.png", "Black.", "nights")
    workspace.delete_feedback([1])
    workspace.update(rebuild=True)
    assert taught(workspace) == {"field-2": ["Green."], "nights": ["Black."]}


def test_a_rebuild_is_the_way_out_of_a_damaged_version(workspace, caplog):
    learn(workspace, "a.png", "Red.")
    (workspace.info().model / "weights.safetensors").write_text("")
    workspace.update(rebuild=True)
    assert taught(workspace) == {"field-1": ["Red."]}
    assert "sorted anew" in caplog.text


def test_rebuilds_keep_an_imported_field_and_forget_only_what_was_deleted(workspace, colleague):
    workspace.import_field("birds.field", "theirs")
    Path("birds.field").unlink()
    workspace.rename_field("theirs", "birds")
    learn(workspace, "a.png", "A robin.", "birds")
    learn(workspace, "b.png", "A mistake.", "birds")
    workspace.prune(keep=0)
    workspace.delete_feedback([2])
    workspace.update(rebuild=True)
    assert taught(workspace) == {"birds": ["A wren.", "A robin."]}
    workspace.delete_feedback([1])
    assert workspace.update(rebuild=True).version.learned == 0
    assert taught(workspace) == {"birds": ["A wren."]}


def test_a_rebuild_on_an_imported_model_keeps_its_fields_as_they_were_left(workspace, colleague):
    learn(colleague, "b.png", "Green.", "lawns")
    workspace.import_model(colleague.info().model)
    workspace.drop_field("lawns")
    workspace.rename_field("birds", "wrens")
    learn(workspace, "a.png", "Red.", "flags")
    workspace.update(rebuild=True)
    assert taught(workspace) == {"wrens": ["A wren."], "flags": ["Red."]}


def test_an_import_that_was_rolled_back_stays_out_of_a_rebuild(workspace, colleague):
    workspace.import_field("birds.field")
    workspace.rollback()
    learn(workspace, "a.png", "Red.", "flags")
    workspace.update(rebuild=True)
    assert list(taught(workspace)) == ["flags"]


def test_the_feedback_follows_a_rename_and_its_rollback(workspace):
    learn(workspace, "a.png", "Red.")
    learn(workspace, "b.png", "Green.")
    workspace.rename_field("field-1", "flags")
    last = workspace.rename_field("flags", "banners")
    assert states(workspace) == [("banners", False), (None, False)]
    workspace.rollback()
    assert states(workspace) == [("flags", False), (None, False)]
    workspace.rollback()
    assert states(workspace) == [(None, False), (None, False)]
    workspace.rollback(last.number)
    workspace.update(rebuild=True)
    assert taught(workspace) == {"banners": ["Red."], "field-2": ["Green."]}


def test_a_mistyped_name_is_mended_before_it_is_learned(workspace):
    workspace.teach("a.png", caption="Red.", field="falgs")
    assert workspace.rename_field("falgs", "flags").number == 0
    assert states(workspace) == [("flags", True)]


@pytest.mark.parametrize(("old", "new"), [("flags", "lawns"), ("lawns", "flags")])
def test_two_fields_become_one_only_when_that_is_asked_for(workspace, old, new):
    learn(workspace, "a.png", "Red.", "flags")
    workspace.teach("b.png", caption="Green.", field="lawns")
    with pytest.raises(KacapError, match="--merge"):
        workspace.rename_field(old, new)
    assert workspace.unlearned_fields() == {"lawns": 1}
    workspace.rename_field(old, new, merge=True)
    assert states(workspace) == [(new, False), (new, True)]
    workspace.rollback(1)
    assert states(workspace) == [("flags", False), ("flags", True)]


def test_a_refused_rename_changes_nothing(workspace):
    learn(workspace, "a.png", "Red.", "flags")
    learn(workspace, "b.png", "Green.", "lawns")
    with pytest.raises(KacapError):
        workspace.rename_field("flags", "lawns")
    assert (workspace.status().version.number, states(workspace)) == (2, [("flags", False), ("lawns", False)])


def test_dropping_keeps_the_feedback_as_pending_and_can_be_rolled_back(workspace, caplog):
    learn(workspace, "a.png", "Red.")
    learn(workspace, "b.png", "Green.", "lawns")
    workspace.drop_field("field-1")
    assert (list(taught(workspace)), states(workspace)) == (["lawns"], [(None, True), ("lawns", False)])
    assert "`kacap feedback delete 1`" in caplog.text
    workspace.rollback()
    assert (len(workspace.fields()), workspace.status().pending) == (2, 0)


def test_fields_are_listed_without_the_model_unless_its_description_lacks_them(workspace, monkeypatch):
    learn(workspace, "a.png", "Red.", "flags")
    with monkeypatch.context() as patch:
        patch.delattr(FakeCaptioner, "load")
        listed = workspace.fields()
    description = workspace.info().model / "model.json"
    description.write_text(json.dumps({k: v for k, v in json.loads(description.read_text()).items() if k != "fields"}))
    assert workspace.fields() == listed == (Field("flags", 1, 0, 2),)


def test_a_mistake_about_a_field_creates_no_workspace(workspace):
    for mistake in (
        lambda: workspace.teach("a.png", caption="Red.", field=" "),
        lambda: workspace.update("captions.csv", field="x" * 81),
        lambda: workspace.caption("a.png", field="birds"),
        lambda: workspace.export(".", field="birds"),
        lambda: workspace.rename_field("birds", "wrens"),
        lambda: workspace.drop_field("birds"),
        lambda: workspace.export_field("birds", "birds.field"),
    ):
        with pytest.raises(KacapError, match="field"):
            mistake()
    assert not workspace.folder.exists()


def test_sentences_are_stored_once_and_learned_without_images(workspace):
    Path("style.txt").write_text("A café, at dusk.\r\n\r\n---\r\nA quay.\r\nA quay.\r\n", encoding="utf-16")
    items = workspace.teach_sentences("style.txt", "views")
    assert [(item.caption, item.has_image) for item in items] == [("A café, at dusk.", False), ("A quay.", False)]
    assert workspace.teach_sentences("style.txt", "views") == []
    with pytest.raises(DataError, match="takes no keywords"):
        workspace.correct_feedback(items[0].id, keywords="dusk")
    workspace.update()
    assert workspace.fields() == (Field("views", 0, 2, 2),)
    learn(workspace, "a.png", "Red.", "views")
    assert workspace.load().rehearsed == ["A café, at dusk.", "A quay."]


def test_a_sentence_that_the_model_wrote_is_no_lesson(workspace):
    written = [file.result.text for file in workspace.caption(["a.png", "b.png"])]
    Path("style.txt").write_text("\n".join([*written, "A quay."]))
    assert [item.caption for item in workspace.teach_sentences("style.txt", "views")] == ["A quay."]


@pytest.mark.parametrize(
    ("text", "said"),
    [("\n \n", "no sentences"), ("A quay.\n" + "long " * 3_000, "line 2"), ("A.\n" * 10_001, "more than 10,000")],
    ids=["empty", "long", "many"],
)
def test_a_bad_lesson_stores_nothing(workspace, text, said):
    Path("style.txt").write_text(text)
    with pytest.raises(DataError, match=said):
        workspace.teach_sentences("style.txt", "views")
    assert not workspace.folder.exists()


def test_sentences_wait_for_a_vlm_model_and_hold_nothing_up(workspace, caplog):
    workspace.use("mc3")
    Path("style.txt").write_text("A quay.")
    workspace.teach_sentences("style.txt", "views")
    assert "wait for `kacap use vlm`" in caplog.text
    assert workspace.update().version is None
    learn(workspace, "a.png", "Red.")
    workspace.update(rebuild=True)
    assert states(workspace) == [("views", True), (None, False)]
    workspace.use("vlm")
    workspace.update()
    assert taught(workspace) == {"views": ["A quay."], "field-1": ["Red."]}
