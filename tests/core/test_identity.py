"""Two images that differ in a small detail are two images, and an image is itself in any copy."""

import json

import pytest
import torch
import vlm_world
from PIL import Image, PngImagePlugin

from pyro_kacap import Captioner, Feedback
from pyro_kacap.data import StoredImage, store_image
from pyro_kacap.data.metadata.containers import picture_digest
from pyro_kacap.learning.update import stages

LEFT, RIGHT = "A hot dog on the sand.", "A red ball lies on the coal."
pytestmark = pytest.mark.usefixtures("world")


@pytest.fixture(params=["mc3", "vlm"])
def model(request, monkeypatch):
    monkeypatch.setattr(stages, "planned_steps", lambda *_: 60)
    if request.param == "mc3":
        return request.getfixturevalue("fitted")
    monkeypatch.setenv("KACAP_PRECISION", "float32")  # as the model is made, so also when it is loaded
    return Captioner(vlm_world.untrained(gain=0.0), {"precisions": [], "epochs": []})


@pytest.fixture
def twins(model, tmp_path):
    files = [tmp_path / "left.png", tmp_path / "right.png"]
    for file, x in zip(files, (100, 600), strict=True):
        image = Image.linear_gradient("L").resize((700, 700)).convert("RGB")
        image.paste((160, 120, 120), (x, 330, x + 30, 360))
        image.save(file)
    assert torch.cosine_similarity(*(model.encode(file).pooled for file in files), dim=0) > 0.9995
    return files


def captions(model):
    return [field.lesson.captions for field in model._posterior.fields.values()]


def without_identities(model, folder):
    model.save(folder)
    description = json.loads((folder / "model.json").read_bytes()) | {"format": 2, "diffuse_fields": []}
    del description["landmark_identities"], description["fields"][0]["identities"], description["fields"][0]["typed"]
    (folder / "model.json").write_text(json.dumps(description))
    return Captioner.load(folder)


@pytest.mark.parametrize("older", [False, True])
def test_teaching_one_keeps_what_its_twin_was_taught(model, twins, tmp_path, older):
    first = model.update([Feedback(twins[0], caption=LEFT)])
    first = without_identities(first, tmp_path / "older") if older else first
    both = first.update([Feedback(twins[1], caption=RIGHT)])
    assert (sorted(*captions(both)), both.fields[0].images) == ([LEFT, RIGHT], 2)
    again = both.update([Feedback(twins[0], caption="A dog.")])
    assert (sorted(*captions(again)), again.fields[0].images) == (["A dog.", RIGHT], 2)
    if model._decoder.name == "vlm":
        assert [both.caption(file).text for file in twins] == [LEFT, RIGHT]
    else:
        assert both.report.rehearsed == 1


def test_twins_keep_their_own_fields_in_any_copy_and_wherever_the_fields_go(model, twins, tmp_path):
    # A copy whose original's features are not in the cache is encoded itself.
    copies = [StoredImage(store_image(Image.open(file)).data, picture_digest(file)) for file in twins]
    taught = model.update([Feedback(copies[0], caption=LEFT, field="a"), Feedback(copies[1], caption=RIGHT, field="b")])
    (note := PngImagePlugin.PngInfo()).add_text("Rating", "5")
    Image.open(twins[0]).copy().save(twins[0], pnginfo=note)
    imported = model
    for name in "ab":
        taught.export_field(name, tmp_path / name)
        imported = imported.import_field(tmp_path / name)
    for each in (taught, imported):
        assert captions(each) == [(LEFT,), (RIGHT,)]
        assert [each.field_of(image) for image in (*twins, *map(each.encode, twins))] == ["a", "b"] * 2
    again = taught.update([Feedback(twins[0], caption="A dog."), Feedback(twins[1], caption="A ball.")])
    assert captions(again) == [("A dog.",), ("A ball.",)]


def test_an_older_model_recognises_what_it_learned_from_another_copy(model, twins, tmp_path):
    older = without_identities(model.update([Feedback(twins[0], caption=LEFT)]), tmp_path / "older")
    Image.open(twins[0]).point(lambda value: value + 1).save(copy := tmp_path / "copy.png")
    assert 0.99 < torch.cosine_similarity(*(model.encode(file).pooled for file in (twins[0], copy)), dim=0) < 0.99999
    other = Feedback(Image.new("RGB", (24, 24), "cyan"), caption=RIGHT, field="field-1")
    updated = older.update([other], learned=[Feedback(copy, caption=LEFT)])
    assert (sorted(*captions(updated)), updated.fields[0].images) == ([LEFT, RIGHT], 2)
    corrected = older.update([Feedback(copy, caption=RIGHT)], learned=[Feedback(copy, caption=LEFT)])
    assert captions(corrected) == [(RIGHT,)]


def test_a_persons_caption_is_vouched_for_on_its_own_image_alone(model, twins):
    taught = model.update([Feedback(twins[0], caption=LEFT)])
    captions = (taught.caption(image, "hot dog", field="field-1") for image in twins)
    own, twins_own = ([word.support for word in caption.words if word.keyword] for caption in captions)
    assert own == [1] != twins_own
    assert taught.check(twins[0], LEFT).confidence < 1  # or a caption that was taught on the wrong image would pass
