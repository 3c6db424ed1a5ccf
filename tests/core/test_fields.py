"""Named fields: teaching, routing, sharing, and how far their captions are trusted."""

from dataclasses import replace

import pytest
import safetensors.torch
import torch
from PIL import Image
from toy_world import SETTINGS, balls, scans

from pyro_kacap import Captioner, Feedback, KacapError
from pyro_kacap.fields.lessons import Lesson

LAGOON = "A lagoon lies on the reef."


def cyan(shade):
    return Image.new("RGB", (24, 24), (0, 215 + shade, 215))


def seen(captioner, images):
    return [
        (c.text, c.alternatives, c.field) for image in images for c in map(captioner.caption, [image] * 2, ("", "coal"))
    ]


@pytest.fixture(scope="module")
def both(fitted):
    lessons = [Feedback(image, caption=caption, field=" my  scans") for image, caption in scans(2, seed=0)]
    return fitted.update([*lessons, Feedback(cyan(0), caption=LAGOON)])


def test_feedback_joins_the_field_that_it_names_and_the_rest_found_one(both):
    assert [(field.name, field.images) for field in both.fields] == [("my scans", 2), ("field-1", 1)]
    assert both.report.fields == ("my scans", "field-1")
    images = [scans(1, seed=1)[0][0], cyan(5), balls(1, seed=1)[0][0]]
    assert [both.caption(image).field for image in images] == ["my scans", "field-1", None]
    assert list(map(both.field_of, images)) == ["my scans", "field-1", None]
    assert sum(field.units for field in both.fields) == both.report.units_after - both.report.units_before
    assert "not checked" in both.report.check
    with pytest.raises(KacapError, match="'my scans' or 'field-1'"):
        both.caption(cyan(0), field="reefs")


def test_a_taught_caption_on_an_unrelated_image_is_doubted(fitted, both):
    own = both.caption(cyan(0))
    assert (own.text, own.unfamiliar, own.doubtful) == (LAGOON, False, False)
    known = next(image for image, _ in balls(4, seed=1) if not fitted.caption(image).unfamiliar)
    for image, unknown_to_the_fit in ((known, False), (scans(1, seed=1)[0][0], True)):
        pasted = both.caption(image, prefix=LAGOON[:-1], max_words=6, field="field-1")
        assert (pasted.text, pasted.unfamiliar, pasted.doubtful) == (LAGOON, unknown_to_the_fit, True)
    [quick] = both.caption_many([(cyan(0), None)], uncertainty=False)
    assert quick.confidence == own.confidence


def test_a_field_can_be_renamed_dropped_and_brought_back(fitted, both, tmp_path):
    images, others = [image for image, _ in scans(2, seed=1)], [cyan(3), balls(1, seed=1)[0][0]]
    both.export_field("my scans", file := tmp_path / "scans.field")
    dropped = both.drop_field("my scans")
    assert [field.name for field in dropped.fields] == ["field-1"]
    assert seen(dropped, others) == seen(both, others)
    assert all("lesion" not in dropped.caption(image).text for image in images)
    for other in (fitted, dropped):
        assert seen(other.import_field(file), images) == seen(both, images)
    assert seen(dropped.import_field(file), others) == seen(both, others)
    assert both.rename_field("field-1", "reefs").caption(cyan(0)).field == "reefs"
    for refused in (lambda: both.import_field(file), lambda: both.rename_field("field-1", "my scans")):
        with pytest.raises(KacapError, match="already has a field called 'my scans'"):
            refused()
    with pytest.raises(KacapError, match="cannot be written"):
        both.export_field("field-1", file)


def test_a_field_of_another_model_or_a_damaged_one_is_refused(records, fitted, both, tmp_path):
    both.export_field("field-1", file := tmp_path / "reefs.field")
    with pytest.raises(KacapError, match="another fitted model"):
        Captioner.fit(records[:8], settings=replace(SETTINGS, epochs=1)).import_field(file)
    whole = file.read_bytes()
    for contents in (
        b"",
        whole[:-9],
        whole[:-1] + bytes([whole[-1] ^ 1]),
        whole.replace(b"lagoon", b"lagoom"),
        safetensors.torch.save({}),
    ):
        file.write_bytes(contents)
        with pytest.raises(KacapError, match="cannot be read as a field"):
            fitted.import_field(file)
    file.write_bytes(whole.replace(b'"kacap_field":"2"', b'"kacap_field":"3"'))
    with pytest.raises(KacapError, match="newer format"):
        fitted.import_field(file)


def test_an_update_without_the_earlier_feedback_keeps_what_the_model_was_taught(both):
    pairs = scans(2, seed=0)
    updated = both.update(
        [Feedback(Image.new("RGB", (24, 24), (255, 120, 0)), caption="Axial CT shows a cyst.", field="my scans")]
    )
    assert updated.report.rehearsed == 2
    assert [updated.caption(image).text for image, _ in pairs] == [caption for _, caption in pairs]


def test_scarce_feedback_is_cross_validated(fitted):
    report = fitted.update([Feedback(image, caption=caption) for image, caption in scans(8, seed=0)[::2]]).report
    assert report.held_out == 4
    assert "cross-validation on all 4 images" in report.check
    assert report.score_after > report.score_before + 0.5
    fallen = replace(report, score_before=0.355, score_after=0.226)
    assert fallen.fell
    assert "stayed at 36%" in (level := replace(fallen, score_after=0.357)).check and not level.fell
    assert "fell from 36% to 23%" in fallen.check
    assert "fell from 36% to 35%" in replace(fallen, score_after=0.35).check


def test_the_small_decoder_refuses_sentences_without_images(fitted):
    with pytest.raises(KacapError, match="kacap use vlm"):
        fitted.update([Feedback(None, caption=LAGOON, field="reefs")])
    with pytest.raises(KacapError, match="name of a field"):
        fitted.update([Feedback(None, caption=LAGOON)])


def test_a_lesson_keeps_one_caption_for_each_image_and_each_sentence_once():
    features, no = torch.tensor([[[1.0, 0]], [[0, 1]], [[0, 0]]]), (False,) * 3
    first = Lesson(("x", "y", "z"), (False, True, False), no, ("one", "two", ""), features)
    features = torch.tensor([[[0.01, 2.0]], [[0, 0]], [[0, 0]]])
    second = first.joined(Lesson(("w", "z", "x"), no, no, ("two", "", ""), features))
    assert (second.captions, second.weak, second.sentences) == (("x", "w", "z", "x"), (False,) * 4, 2)
