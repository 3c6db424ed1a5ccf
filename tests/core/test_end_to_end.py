"""The commands on the real model, and the starter that ships."""

import csv
import json
import random
import shlex

import torch
import toy_world
from click.testing import CliRunner

from pyro_kacap.cli import main
from pyro_kacap.decoding import Request, keywords
from pyro_kacap.learning import storage
from pyro_kacap.settings import STARTER_FOLDER


def kacap(line):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_fit_caption_update_and_rollback_with_a_timm_encoder(records, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KACAP_WORKSPACE", str(tmp_path / "workspace"))
    toy_world.write_timm(tmp_path / "encoder", "test_vit")
    with (tmp_path / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "caption"), *((r.image, r.caption) for r in records[:48])])
    toy_world.scans(1, seed=0)[0][0].save("scan.png")

    kacap("fit captions.csv --encoder ./encoder --epochs 6")
    before = kacap("caption scan.png")
    assert "ball lies on the" in before
    words = json.loads(kacap("caption scan.png --keywords 'MRI, 3.5 cm' --json"))["words"]
    assert {word["text"] for word in words if word["keyword"]} == {"MRI", "3.5 cm"}
    (tmp_path / "scan.png").rename("moved.png")
    kacap("update")
    after = kacap("caption moved.png")
    assert "MRI" in after
    assert "3.5 cm" in after
    kacap("rollback")
    assert kacap("caption moved.png") == before


def test_the_starter_is_small_and_writes_a_sentence_around_keywords():
    assert sum(file.stat().st_size for file in STARTER_FOLDER.iterdir()) <= 25_000_000
    starter, _ = storage.load_model(STARTER_FOLDER, torch.device("cpu"))
    request = Request(starter.router.feature_mean, ("ball", "dog"))
    [caption] = starter.caption([request], beam=4)
    assert caption.text.index("dog") < caption.text.index("ball")
    assert 4 < len(caption.words) < 20


def test_a_slip_in_a_fitting_word_and_a_word_of_another_image_draw_warnings(fitted, monkeypatch):
    monkeypatch.setattr(keywords, "_MISFIT_BELOW", -2.0)  # a toy's keyword head is less sure than a real one
    image, _ = toy_world.ball("green", "snow", random.Random(0))
    assert fitted.caption(image, "green, snow, medulloblastoma, greens").warnings == ()
    caption = fitted.caption(image, "geren")
    assert caption.warnings == ('"geren" may be a misspelling of "green".',)
    assert "geren" in caption.text
    assert '"red" does not seem to fit this image.' in fitted.caption(image, "red").warnings
