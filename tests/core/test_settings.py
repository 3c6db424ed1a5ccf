"""A setting that is given is used or refused, even where it equals a default."""

import pytest

from pyro_kacap import Captioner, FitSettings, KacapError
from pyro_kacap.learning.fit import training
from pyro_kacap.settings import DEFAULT_ENCODER


@pytest.fixture
def schedules(monkeypatch):
    seen, trainer = [], training.Trainer
    monkeypatch.setattr(training, "Trainer", lambda *given, **more: seen.append(given[1]) or trainer(*given, **more))
    return seen


def test_the_pretrained_decoder_replaces_only_what_is_left_out(records, schedules):
    given = {"units": 512, "pseudo_tokens": 48, "batch_size": 96, "learning_rate": 1.5e-3}
    chosen, usual = (
        Captioner.fit(records[:20], settings=FitSettings(decoder="vlm", epochs=1, **each)) for each in (given, {})
    )
    assert {name: chosen.training["settings"][name] for name in given} == given
    assert [len(each.guide.banks["layer0_units"].loc) for each in (chosen, usual)] == [512, 16]
    assert [(schedule.steps, schedule.learning_rate) for schedule in schedules] == [(1, 1.5e-3), (3, 1e-3)]
    with pytest.raises(KacapError, match="no setting width"):
        Captioner.fit(records[:8], settings=FitSettings(decoder="vlm", epochs=1, width=256))


def test_a_fit_from_a_model_takes_a_given_rate_and_refuses_another_shape(fitted, records, schedules):
    Captioner.fit(records[:8], settings=FitSettings(epochs=1), start=fitted)
    Captioner.fit(records[:8], settings=FitSettings(epochs=1, learning_rate=1.5e-3), start=fitted)
    assert [schedule.learning_rate for schedule in schedules] == pytest.approx([0.5e-3, 1.5e-3])
    for name, value in {"units": 512, "expandable_units": False, "priors": "paper"}.items():
        with pytest.raises(KacapError, match=f"leave {name} out"):
            Captioner.fit(records[:8], settings=FitSettings(epochs=1, **{name: value}), start=fitted)


@pytest.mark.parametrize(
    ("encoder", "given", "decoder"), [(None, {}, "vlm"), (DEFAULT_ENCODER, {}, "mc3"), (None, {"width": 16}, "mc3")]
)
def test_the_pretrained_decoder_is_the_default_wherever_it_can_be(records, encoder, given, decoder):
    model = Captioner.fit(records[:8], encoder=encoder, settings=FitSettings(epochs=1, **given))
    assert model.training["settings"]["decoder"] == decoder
