from dataclasses import replace

import pytest
import torch
from PIL import Image
from toy_world import balls, router, scans

from pyro_kacap import Captioner, Feedback, KacapError, Word
from pyro_kacap.decoding import Candidate
from pyro_kacap.learning.update import held_out, training, weak_labels


def corrected(pairs):
    return [Feedback(image, caption=caption) for image, caption in pairs]


def texts(captioner, pairs):
    return [captioner.caption(image).text for image, _ in pairs]


@pytest.fixture(scope="module")
def taught(fitted):
    return fitted.update(corrected(scans(40, seed=0)))


def test_corrected_captions_teach_a_new_field_in_new_words(fitted, taught):
    unseen = scans(6, seed=1)
    assert texts(taught, unseen) == [caption for _, caption in unseen]
    assert "MRI" not in fitted.vocabulary
    assert {"MRI", "3.5", "lesion"} <= set(taught.report.new_words)
    assert taught.report.score_after > taught.report.score_before + 0.5


def test_nothing_is_forgotten(fitted, taught):
    assert texts(taught, balls(12, seed=1)) == texts(fitted, balls(12, seed=1))
    for name, old in fitted.guide.banks.items():
        assert torch.equal(taught.guide.banks[name].loc[: len(old.loc)][old.active], old.loc[old.active])


def test_units_wake(taught):
    assert taught.report.units_after > taught.report.units_before


def test_an_image_is_unfamiliar_until_its_kind_is_taught(fitted, taught):
    image, _ = scans(1, seed=1)[0]
    assert fitted.caption(image).unfamiliar
    assert not taught.caption(image).unfamiliar
    assert sum(fitted.caption(image).unfamiliar for image, _ in balls(12, seed=1)) <= 3


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("word", ["coal", "lesion"])
def test_keywords_alone_appear_unaided_afterwards(fitted, count, word):
    pairs = scans(count, seed=0)
    assert not any(word in text for text in texts(fitted, pairs))
    updated = fitted.update([Feedback(image, f"{word}, {caption.split()[1]}") for image, caption in pairs])
    for text, (_, caption) in zip(texts(updated, pairs), pairs, strict=True):
        assert word in text.lower()
        assert caption.split()[1] in text


@pytest.mark.parametrize(
    ("beam", "labels"),
    [
        (["a LESION on the MRI on the snow", "a LESION MRI on snow"], ["a LESION MRI on snow"]),
        (["a LESION on the MRI on the snow"], ["a LESION on the MRI snow"]),
        (["a LESION MRI on lesion"], ["a LESION MRI on"]),
        (["a LESION MRI", "a MRI LESION", "the LESION of MRI"], ["a LESION MRI", "the LESION of MRI"]),
    ],
)
def test_weak_labels_show_no_way_past_a_keyword(beam, labels):
    def candidate(text):
        return Candidate(tuple(Word(word.lower(), word.isupper(), 0.0) for word in text.split()), ())

    assert weak_labels._without_shortcuts([*map(candidate, beam)]) == [*map(candidate, labels)]


def test_keywords_are_learned_beside_a_caption_that_lacks_them(fitted):
    pairs, keywords = scans(3, seed=0), ["sagittal", "tracer", "sagittal"]
    updated = fitted.update([Feedback(image, word, text) for (image, text), word in zip(pairs, keywords, strict=True)])
    assert texts(updated, pairs) == [caption for _, caption in pairs]
    for (image, _), word in zip(pairs, keywords, strict=True):
        assert word in updated.suggest_keywords(image, 2)


@pytest.mark.parametrize("method", ["grow", "paper"])
def test_a_completion_longer_than_any_caption_so_far_can_be_written_afterwards(fitted, method):
    phrase = "one two three four five six seven eight nine ten"
    assert fitted._posterior.longest_caption < len(phrase.split())
    updated = fitted.update([Feedback(scans(1, seed=0)[0][0], phrase)], method=method)
    assert updated._posterior.longest_caption >= len(phrase.split())


def test_a_second_update_keeps_the_first(fitted):
    first, second = corrected(scans(24, seed=0)[::2]), corrected(scans(24, seed=0)[1::2])
    updated = fitted.update(first).update(second, learned=first)
    assert texts(updated, scans(4, seed=1)) == [caption for _, caption in scans(4, seed=1)]


def test_the_same_seed_gives_the_same_update_and_the_old_model_is_untouched(fitted):
    before = {name: value.clone() for name, value in fitted.guide.state_dict().items()}
    first, again = (fitted.update(corrected(scans(3, seed=0)), seed=1) for _ in range(2))
    torch.testing.assert_close(first.guide.state_dict(), again.guide.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(fitted.guide.state_dict(), before, atol=0, rtol=0)


def test_the_papers_update_moves_inherited_weights_and_wakes_nothing(fitted):
    updated = fitted.update([Feedback(image, "lesion") for image, _ in scans(4, seed=0)], method="paper")
    old, new = fitted.guide.banks["layer0_units"], updated.guide.banks["layer0_units"]
    assert not torch.equal(new.loc[old.active], old.loc[old.active])
    assert not (new.active & ~old.active).any()
    assert updated.report.new_words == ("lesion",)


def test_an_updated_model_survives_saving(taught, tmp_path):
    taught.save(tmp_path)
    loaded, (image, _) = Captioner.load(tmp_path), scans(1, seed=2)[0]
    assert loaded.caption(image) == taught.caption(image)
    assert loaded.report == taught.report


@pytest.mark.parametrize(("feedback", "message"), [([], "no feedback"), ([Feedback("a.png", " , ")], "neither")])
def test_empty_feedback_is_refused(fitted, feedback, message):
    with pytest.raises(KacapError, match=message):
        fitted.update(feedback)


def agreeing(*scores):
    return [held_out.Check(score, truth=1.0) for score in scores]


def test_held_out_scores_choose_the_stage():
    poor, fair, good = agreeing(0.1, 0.2, 0.1, 0.2), agreeing(0.5, 0.4, 0.5, 0.5), agreeing(0.9, 0.8, 0.8, 0.9)
    assert held_out.choose_stage(poor, [fair, good, agreeing(0.8, 0.9, 0.8, 0.85)]) == 2
    assert held_out.choose_stage(poor, [fair, good, fair]) == 1
    assert held_out.choose_stage(good, [poor, fair, good]) == 0


def test_an_update_that_ruins_the_captions_is_reported_as_clearly_worse(fitted, monkeypatch):
    feedback = corrected(balls(30, seed=3))
    assert not fitted.update(feedback).report.clearly_worse
    schedule = training.schedule
    monkeypatch.setattr(training, "schedule", lambda steps, recipe: schedule(steps, recipe._replace(update_rate=30.0)))
    assert fitted.update(feedback).report.clearly_worse


def test_keywords_take_the_sentence_that_a_person_wrote_for_a_similar_image(fitted):
    pairs = scans(12, seed=0)
    updated = fitted.update(corrected(pairs[:2]) + [Feedback(image, text.split()[1]) for image, text in pairs[2:]])
    assert texts(updated, scans(4, seed=1)) == [caption for _, caption in scans(4, seed=1)]


def test_training_stops_early_only_where_held_out_captions_stay_out_of_reach():
    low, rising = agreeing(0.1, 0.15, 0.05), agreeing(0.2, 0.4, 0.3)
    assert [held_out.only_recites(stages) for stages in ([low], [low, low], [low, rising])] == [False, True, False]


def test_a_field_whose_captions_are_all_different_is_marked_and_stays_marked(fitted, taught, tmp_path):
    words = (f"finding{n}" for n in range(999))
    pairs = [(image, " ".join(next(words) for _ in range(6))) for image, _ in scans(24, seed=0)]
    updated = fitted.update(corrected(pairs))
    updated.save(tmp_path)
    assert updated.report.steps < taught.report.steps / 2
    assert Captioner.load(tmp_path)._posterior.fields[1].diffuse


def test_familiar_images_found_a_narrow_field_unless_the_lessons_clearly_help(fitted, tmp_path):
    def narrow_after(pairs):
        fitted.update(corrected(pairs)).save(folder := tmp_path / pairs[0][1])
        return Captioner.load(folder)._posterior.router.narrow_fields

    pairs = balls(30, seed=3)
    assert narrow_after(pairs) == {1}
    assert narrow_after([(image, text.replace("ball lies", "sphere rests")) for image, text in pairs]) == set()


def test_a_narrow_field_takes_only_near_copies():
    wide, images = router(torch.eye(3)[:2], [0, 1], 0.1), torch.tensor([[[0.1, 1.0, 0.0]], [[0.5, 0.8, 0.3]]])
    assert list(map(wide.field_of, images)) == [1, 1]
    assert list(map(replace(wide, narrow_fields=frozenset({1})).field_of, images)) == [1, 0]


def test_two_taught_fields_leave_each_others_captions_unchanged(taught):
    def seen(captioner, images):
        return [(c.text, c.alternatives) for image in images for c in map(captioner.caption, [image] * 2, ("", "coal"))]

    def cyan(shade):
        return Image.new("RGB", (24, 24), (0, 215 + shade, 215))

    first, second = [image for image, _ in scans(4, seed=1)], [cyan(1), cyan(15)]
    both = taught.update([Feedback(cyan(shade), caption="A lagoon lies on the reef.") for shade in range(0, 40, 8)])
    assert [both.caption(image).text for image in second] == ["A lagoon lies on the reef."] * 2
    assert seen(both, first) == seen(taught, first)

    again = both.update(corrected((image, text.replace("lesion", "cyst")) for image, text in scans(40, seed=0)))
    assert "cyst" in again.caption(first[0]).text
    assert seen(again, second) == seen(both, second)
