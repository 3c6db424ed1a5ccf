"""Each decoder on a GPU, where there is one."""

from dataclasses import replace

import pytest
import torch
from toy_world import SETTINGS, balls, scans

from pyro_kacap import Captioner, Feedback, FitSettings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize(
    "settings",
    [
        SETTINGS,
        replace(SETTINGS, decoder="insertion", epochs=30),
        FitSettings(decoder="vlm", units=48, epochs=8, learning_rate=0.03),
    ],
    ids=["mc3", "insertion", "vlm"],
)
def test_fit_caption_and_update_on_cuda(records, settings, tmp_path):
    fitted, unseen = Captioner.fit(records, settings=settings, device="cuda"), balls(6, seed=1)
    assert next(fitted.guide.parameters()).is_cuda
    results = list(fitted.caption_many((image, None) for image, _ in unseen))
    assert [result.text for result in results] == [caption for _, caption in unseen]
    image = unseen[0][0]
    assert fitted.caption(image, "zebu, hot dog", prefix="My", exclude="coal").text.startswith("My ")
    assert len(fitted.sample(image, "zebu", count=2)) == 2
    assert "red" in fitted.suggest_keywords(image)

    pairs = scans(24, seed=0)
    feedback = [Feedback(image, caption=text) for image, text in pairs[:12]] + [
        Feedback(i, "cyst") for i, _ in pairs[12:]
    ]
    taught = fitted.update(feedback)
    assert taught.report.elbo_terms[-1]["caption"] < taught.report.elbo_terms[0]["caption"]
    taught.save(tmp_path / "model")
    for device in ("cpu", "cuda"):
        assert Captioner.load(tmp_path / "model", device=device).caption(image).text == unseen[0][1]
