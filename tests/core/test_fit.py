import json
import logging
from dataclasses import replace

import pyro
import pytest
import torch
import toy_world
from pyro import poutine
from pyro.infer import Predictive
from toy_world import SETTINGS, balls, scans

from pyro_kacap import Captioner, Feedback, FitSettings, KacapError, Record, Workspace
from pyro_kacap.learning.svi import Trainer

QUICK = replace(SETTINGS, epochs=2)


def same_weights(first, second):
    pairs = [(first.guide, second.guide), (first.model, second.model)]
    return all(torch.equal(value, b.state_dict()[name]) for a, b in pairs for name, value in a.state_dict().items())


def test_a_fit_from_a_model_records_the_shape_that_it_kept(fitted, records, tmp_path):
    fitted.save(tmp_path / "model")
    (workspace := Workspace(tmp_path / "workspace")).import_model(tmp_path / "model")
    (tmp_path / "few.csv").write_text("".join(f"{record.image},{record.caption}\n" for record in records[:12]))
    settings = FitSettings(epochs=1)
    recorded = workspace.fit(tmp_path / "few.csv", settings=settings, from_current=True).details["settings"]
    assert (recorded["expandable_units"], recorded["priors"], recorded["width"]) == (True, "fan-in", 32)


def test_fit_learns_the_task(fitted):
    unseen = balls(12, seed=1)
    assert [fitted.caption(image).text for image, _ in unseen] == [caption for _, caption in unseen]
    losses = [epoch["validation_loss"] for epoch in fitted.training["epochs"]]
    assert losses[fitted.training["kept"] - 1] == min(losses) < losses[0] / 3


def test_keywords_overrule_the_image(fitted):
    image, _ = balls(1, seed=1)[0]
    assert fitted.caption(image, "coal, blue").text == "A blue ball lies on the coal."


def test_the_same_seed_gives_the_same_guide_and_another_does_not(records):
    first, again, other = (Captioner.fit(records[:40], settings=replace(QUICK, seed=seed)) for seed in (3, 3, 4))
    assert same_weights(first, again)
    assert not same_weights(first, other)
    assert not list(pyro.get_param_store().keys())


def test_an_interrupted_fit_resumes_and_ends_where_an_unbroken_one_does(records, tmp_path, monkeypatch):
    settings, step, taken = replace(SETTINGS, epochs=4), Trainer.step, []
    unbroken = Captioner.fit(records[:40], settings=settings)

    def interruptible(trainer, *arguments, **options):
        taken.append(trainer.steps_taken)
        if len(taken) == 13:
            raise KeyboardInterrupt
        return step(trainer, *arguments, **options)

    monkeypatch.setattr(Trainer, "step", interruptible)
    with pytest.raises(KeyboardInterrupt):
        Captioner.fit(records[:40], settings=settings, checkpoint=tmp_path)
    assert same_weights(Captioner.fit(records[:40], settings=settings, checkpoint=tmp_path), unbroken)
    assert taken[13:] == list(range(10, 20))
    Captioner.fit(records[1:41], settings=settings, checkpoint=tmp_path)
    assert taken[23] == 0  # other data starts afresh


@pytest.mark.parametrize(
    ("switches", "banks"),
    [
        ({"expandable_units": False}, ["layer0_tokens"]),
        ({"expandable_tokens": False, "multiplicative_residual": True}, ["layer0_units"]),
        ({"expandable_units": False, "expandable_tokens": False}, []),
        ({"priors": "paper"}, ["layer0_tokens", "layer0_units"]),
    ],
)
def test_switches_choose_the_sites_and_priors(records, switches, banks):
    captioner = Captioner.fit(records[:20], settings=replace(QUICK, **switches))
    assert list(captioner.guide.banks) == banks
    scan, caption = scans(1, seed=0)[0]
    assert "lesion" in captioner.update([Feedback(scan, caption=caption)]).caption(scan).text
    if "priors" in switches:
        assert (captioner.model.banks["layer0_units"].scale == 1).all()
        assert captioner.training["settings"]["gaussian_kl"] == 1


def test_fit_and_caption_run_in_bfloat16(records, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True, raising=False)
    captioner = Captioner.fit(records[:30], settings=replace(QUICK, epochs=3))
    assert captioner.training["epochs"][-1]["validation_loss"] < captioner.training["epochs"][0]["validation_loss"]
    assert "zebu" in captioner.update([Feedback(records[0].image, "zebu")]).caption(records[0].image).text.lower()


def test_fit_can_start_from_a_model(fitted, tmp_path):
    new = toy_world.write_records(tmp_path, scans(24, seed=0))
    continued = Captioner.fit(new, settings=replace(SETTINGS, epochs=25, learning_rate=0.02 / 3), start=fitted)
    assert continued.vocabulary[: len(fitted.vocabulary)] == fitted.vocabulary
    assert [continued.caption(image).text for image, _ in scans(2, seed=1)] == [c for _, c in scans(2, seed=1)]


def test_the_test_split_and_unreadable_images_are_left_out(records, tmp_path, caplog):
    (tmp_path / "empty.png").touch()
    data = [replace(record, split="train") for record in records[:10]]
    data += [Record(records[11].image, "secret", split="test"), Record(tmp_path / "empty.png", "lost", split="train")]
    with caplog.at_level(logging.WARNING):
        captioner = Captioner.fit(data, settings=QUICK)
    assert {"secret", "lost"}.isdisjoint(captioner.vocabulary)
    assert "empty.png" in caplog.text


def test_model_and_guide_work_under_trace_and_predictive(fitted):
    batch = fitted.batch([Feedback(image, caption=caption) for image, caption in balls(3, seed=2)])
    sites = poutine.trace(fitted.model).get_trace(batch).nodes
    assert {"layer0_units.sticks", "layer0_tokens.mask", "layer0_units.weights", "keywords", "caption"} <= set(sites)
    torch.manual_seed(0)
    predictive = Predictive(
        fitted.model, guide=fitted.guide, num_samples=10, return_sites=["caption", "layer0_units.mask"]
    )
    draws = predictive(batch, observe=False)
    assert set(draws["layer0_units.mask"].unique().tolist()) <= {0.0, 1.0}
    assert 0.7 < (draws["caption"] == batch.actions).float().mean() <= 1


def test_a_saved_model_loads_as_it_was_beside_one_of_another_width(fitted, records, tmp_path):
    fitted.save(tmp_path / "model")
    Captioner.fit(records[:10], settings=replace(QUICK, width=16))
    loaded = Captioner.load(tmp_path / "model")
    assert same_weights(loaded, fitted)
    assert loaded.caption(records[0].image, "zebu") == fitted.caption(records[0].image, "zebu")
    with pytest.raises(KacapError, match="not empty"):
        fitted.save(tmp_path / "model")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "newer format"),
        ({"weights_sha256": "0"}, "damaged"),
        ({"words": []}, "damaged"),
        ({"about": {}}, "damaged"),
    ],
)
def test_a_damaged_or_newer_model_says_so(fitted, tmp_path, change, message):
    fitted.save(tmp_path)
    description = tmp_path / "model.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | change))
    with pytest.raises(KacapError, match=message):
        Captioner.load(tmp_path)


def test_a_model_loaded_under_inference_mode_captions(fitted, tmp_path):
    [(image, caption)] = balls(1, seed=1)
    fitted.save(tmp_path / "model")
    with torch.inference_mode():
        assert Captioner.load(tmp_path / "model").caption(image).text == caption
