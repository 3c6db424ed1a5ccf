"""Keywords are learned as they are given, and a caption's first words come before its last."""

import pytest
import torch
from toy_world import scans, write_records
from vlm_world import FEATURES, untrained

from pyro_kacap import Captioner, Feedback, Gallery, Workspace, on_words
from pyro_kacap.decoding import Request
from pyro_kacap.decoding.vlm import decoder
from pyro_kacap.learning.update import held_out
from pyro_kacap.text.style import Style

pytestmark = pytest.mark.usefixtures("world")


@pytest.fixture
def workspace(world, tmp_path, monkeypatch):
    monkeypatch.setenv("KACAP_PRECISION", "float32")
    monkeypatch.setattr(held_out, "FEWEST_TO_CROSS_VALIDATE", 99)
    Captioner(untrained(gain=0.0), {"precisions": [], "epochs": []}).save(tmp_path / "model")
    (workspace := Workspace(tmp_path / "workspace")).import_model(tmp_path / "model")
    return workspace


@pytest.fixture
def images(tmp_path):
    """MRI and PET by turns."""
    return [record.image for record in write_records(tmp_path / "scans", scans(10, seed=3))]


def expected(workspace, image):
    [found] = workspace.keywords(image, 20)
    return {keyword.text for keyword in found.result}


def test_the_next_image_gains_from_an_answer_and_a_batch_waits_for_the_update(workspace, images, caplog):
    kept = [found.result for found in workspace.caption(images[8:])]
    workspace.teach(images[0], keywords="zorblax", field="scans")
    workspace.teach(images[2], caption="A quux on a zorblax.", field="scans")
    assert {"zorblax", "quux"} <= expected(workspace, images[8])
    assert [found.result.field for found in workspace.caption(images[8], field="scans")] == ["scans"]
    assert [found.result for found in workspace.caption(images[8:])] == kept
    assert "`kacap update` adds your newest feedback" in caplog.text
    assert (workspace.fields(), workspace.status().pending) == ((), 2)


def test_each_image_gets_the_word_that_was_given_for_its_like(workspace, images):
    model = workspace.load()
    for number, image in enumerate(images[:8]):
        model = model.with_answers([Feedback(image, ("zorblax", "quux")[number % 2], field="scans")])
    assert [model.suggest_keywords(image, field="scans")[0] for image in images[8:]] == ["zorblax", "quux"]


def test_an_update_ends_where_it_would_have_without_the_steps(workspace, images):
    plain, lesson = workspace.load(), [Feedback(images[0], "zorblax"), Feedback(images[1], caption="A hot dog.")]
    stepped, direct = (model.update(lesson) for model in (plain.with_answers(lesson[:1]).with_answers(lesson), plain))
    assert stepped.fields == direct.fields
    torch.testing.assert_close(stepped.guide.state_dict(), direct.guide.state_dict(), atol=0, rtol=0)
    for name, facts in direct.facts.items():
        torch.testing.assert_close(stepped.facts[name].tensors(), facts.tensors(), atol=0, rtol=0)


def test_an_undo_takes_the_step_back(workspace, images):
    gallery = Gallery(workspace, images[0].parent, field="scans")
    first, second = (gallery.named(image).id for image in images[:2])
    gallery.revise(first, ("", None), ("zorblax", None), field="scans")
    before, _ = gallery.encode(second)
    gallery.revise(second, ("", None), ("quux", None), field="scans")
    assert set(gallery.encode(second)[0].facts["scans"].words) == {"zorblax", "quux"}
    gallery.revise(second, ("quux", None), ("", None))
    assert gallery.encode(second)[0] is before
    gallery.revise(first, ("zorblax", None), ("", None))
    assert gallery.encode(second)[0].facts == {}


@pytest.mark.parametrize("undo", [Workspace.rollback, lambda workspace: workspace.drop_field("scans")])
def test_what_was_rolled_back_or_dropped_is_not_learned_again_at_once(workspace, images, undo):
    workspace.teach(images[0], keywords="zorblax", field="scans")
    workspace.update(force=True)
    undo(workspace)
    workspace.teach(images[2], keywords="quux")
    assert expected(workspace, images[8]) & {"zorblax", "quux"} == {"quux"}


def test_imported_feedback_waits_for_an_update(workspace, images, tmp_path):
    (other := Workspace(tmp_path / "other")).import_model(tmp_path / "model")
    other.teach(images[0], keywords="zorblax")
    other.export_feedback(tmp_path / "feedback.zip")
    workspace.import_feedback(tmp_path / "feedback.zip")
    assert "zorblax" in expected(other, images[8]) - expected(workspace, images[8])


def test_an_answer_makes_no_image_stranger(workspace, images):
    plain = workspace.load()
    features = plain.encode(images[1])._features
    plain._posterior.router.__dict__["sentences"] = torch.nn.functional.normalize(features[:1], dim=1)
    answered = plain.with_answers([Feedback(images[0], "zorblax", field="scans")])
    assert not answered.caption(images[1], field="scans").unfamiliar


@pytest.mark.parametrize("seed", range(4))
def test_settled_words_are_the_captions_first(seed):
    heard = {1: [], 3: []}
    for beam, own in heard.items():
        with on_words(own.append):
            [caption] = untrained(seed).caption([Request(FEATURES, ("zebu", "hot dog"))], beam, quick=True)
        assert all(caption.text.startswith(words) for words in own)
        assert own == sorted({*own})
    assert len(heard[1]) >= 2


def test_nothing_is_settled_of_a_caption_that_may_be_written_again():
    with on_words(pytest.fail):
        [caption] = untrained().caption([Request(FEATURES, ("zebu",), style=Style(max_chars=12))], 1, quick=True)
    assert "zebu" in caption.text.lower()


def test_a_search_is_not_repeated_for_the_same_keywords(monkeypatch):
    posterior, searches, search = untrained(), [], decoder.beam_search
    monkeypatch.setattr(decoder, "beam_search", lambda *given: searches.append(1) or search(*given))
    quick, _, full = (
        posterior.caption([Request(FEATURES, (keyword,))], quick=quick)[0]
        for keyword, quick in (("zebu", True), ("zebus", True), ("zebu", False))
    )
    assert (full.text, len(searches)) == (quick.text, 2)
    assert full == untrained().caption([Request(FEATURES, ("zebu",))])[0]
    with torch.no_grad():
        posterior.decoder.network.roles.normal_()
    assert posterior.caption([Request(FEATURES, ("zebu",))])[0].text != full.text
