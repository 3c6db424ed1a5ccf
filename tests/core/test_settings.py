"""A setting that is given is used, or a warning says that it is not, even where it equals a default."""

import pytest

from pyro_kacap import Captioner, FitSettings
from pyro_kacap.learning.fit import training


@pytest.fixture
def schedules(monkeypatch):
    seen, trainer = [], training.Trainer
    monkeypatch.setattr(training, "Trainer", lambda *given, **more: seen.append(given[1]) or trainer(*given, **more))
    return seen


def test_the_pretrained_decoder_replaces_only_what_is_left_out(records, schedules, caplog):
    given = {"units": 512, "pseudo_tokens": 48, "batch_size": 96, "learning_rate": 1.5e-3}
    chosen, usual = (
        Captioner.fit(records[:20], settings=FitSettings(decoder="vlm", epochs=1, **each)) for each in (given, {})
    )
    assert {name: chosen.training["settings"][name] for name in given} == given
    assert [len(each.guide.banks["layer0_units"].loc) for each in (chosen, usual)] == [512, 16]
    assert [(schedule.steps, schedule.learning_rate) for schedule in schedules] == [(1, 1.5e-3), (3, 1e-3)]
    assert "not applied" not in caplog.text
    Captioner.fit(records[:8], settings=FitSettings(decoder="vlm", epochs=1, width=256))
    assert "width is not applied" in caplog.text


def test_a_fit_from_a_model_takes_a_given_rate_and_says_that_it_keeps_its_shape(fitted, records, schedules, caplog):
    Captioner.fit(records[:8], settings=FitSettings(epochs=1), start=fitted)
    assert "not applied" not in caplog.text
    Captioner.fit(records[:8], settings=FitSettings(epochs=1, learning_rate=1.5e-3, units=512), start=fitted)
    assert [schedule.learning_rate for schedule in schedules] == pytest.approx([0.5e-3, 1.5e-3])
    assert "units=512 is not applied" in caplog.text
