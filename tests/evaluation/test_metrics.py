import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from pycocoevalcap import eval as coco_eval
from pycocoevalcap.meteor import meteor
from pycocotools.coco import COCO

from pyro_kacap.evaluation import Measurement, compare, contains_all, measure, simulated_keywords, summarise
from pyro_kacap.evaluation.metrics import mean_metric, tokenized

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")

PARTS = [
    ["A dog", "Two dogs", "The man's puppy", "A T2-weighted scan", "An airplane (white)"],
    ["runs", "is running", "doesn't sit", "shows a 3.5 cm mass", 'says "hello"'],
    ["on the beach.", "near a big café!", "by the large sea, at dusk", "in the U.S. and/or here..."],
]


def sentences(count, seed):
    rng = random.Random(seed)
    return [" ".join(map(rng.choice, PARTS)) for _ in range(count)]


PAIRS = [(caption, sentences(1 + i % 4, i)) for i, caption in enumerate(sentences(30, 99))]
PAIRS += [("A dog runs.", ["a dog runs"]), ("", ["Nothing at all."])]
AWKWARD = ["a dog\r\nruns", "a dog ||| runs", "", "a\u2028dog\x0bruns\x85", "...", "a dog runs"]


class NoSpice:
    def method(self):
        return "SPICE"

    def compute_score(self, truths, results):
        return 0.0, [0.0] * len(truths)


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """One start of METEOR serves every test: from a path with a space, under a locale that writes decimal commas."""
    installed = shutil.copytree(Path(meteor.__file__).parent, tmp_path_factory.mktemp("meteor") / "my apps")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(meteor, "__file__", str(installed / "meteor.py"))
        patch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
        return measure(PAIRS, [(caption, ["a dog\nruns", "||| a cat"]) for caption in AWKWARD])


@needs_java
def test_scores_agree_with_coco_eval_cap(measured, tmp_path, monkeypatch):
    truths = [(i, text) for i, (_, truth) in enumerate(PAIRS) for text in truth]
    annotations = [{"id": n, "image_id": i, "caption": text} for n, (i, text) in enumerate(truths)]
    images = [{"id": i} for i in range(len(PAIRS))]
    (tmp_path / "truth.json").write_text(json.dumps({"info": {}, "images": images, "annotations": annotations}))
    coco = COCO(tmp_path / "truth.json")
    monkeypatch.setattr(coco_eval, "Spice", NoSpice)
    theirs = coco_eval.COCOEvalCap(coco, coco.loadRes([{"image_id": i, "caption": p[0]} for i, p in enumerate(PAIRS)]))
    theirs.evaluate()
    expected = {name.replace("Bleu", "BLEU").replace("_", "-"): value for name, value in theirs.eval.items()}
    del expected["SPICE"]
    assert measured[0].scores() == pytest.approx(expected, abs=1e-6)


@needs_java
def test_awkward_captions_shift_no_row(measured):
    each = [measured[1].subset([i]).scores() for i in range(len(AWKWARD))]
    for name in ("METEOR", "ROUGE-L", "BLEU-1"):
        assert [round(each[i][name], 3) for i in (0, 2, 3, 4, 5)] == [1, 0, 1, 0, 1]
        assert 0.1 < each[1][name] <= 1


@needs_java
def test_the_approximate_tokenizer_agrees_on_ordinary_text():
    texts = sentences(60, 0)
    assert tokenized(texts, with_java=False) == tokenized(texts, with_java=True)


def test_without_java_one_line_says_why_meteor_is_missing(monkeypatch, caplog):
    monkeypatch.setenv("PATH", "")
    scores = measure(PAIRS)[0].scores()
    assert list(scores) == ["BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr"]
    assert all(value > 0.1 for value in scores.values())
    [message] = caplog.messages
    assert "Java is not installed, so METEOR" in message


def test_a_java_that_fails_counts_as_none(monkeypatch, caplog, tmp_path):
    (tmp_path / "java").write_text("#!/bin/sh\necho 'No runtime' >&2\nexit 1\n")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "METEOR" not in measure(PAIRS)[0].scores()
    assert "METEOR is left out" in caplog.text


def test_one_image_has_no_cider(caplog):
    assert "CIDEr" not in measure(PAIRS[:1], meteor=False)[0].scores()
    assert "needs a corpus" in caplog.text


def of(values):
    return Measurement({"mean": mean_metric(values)})


def test_the_interval_of_a_mean_is_about_two_standard_errors():
    values = np.random.default_rng(1).normal(size=400)
    score = summarise(of(values))["mean"]
    assert (score.high - score.low) / 2 == pytest.approx(1.96 * values.std() / 20, rel=0.1)
    assert score.low < score.value < score.high


def test_the_paired_test_finds_a_small_steady_gain_and_seldom_a_false_one():
    rng = np.random.default_rng(2)
    base = rng.normal(size=100)
    gain = compare(of(base + 0.05 + 0.05 * rng.normal(size=100)), of(base))["mean"]
    assert gain.p_value < 0.001
    assert 0 < gain.low < 0.05 < gain.high
    assert compare(of(base), of(base))["mean"].p_value == 1
    chance = [compare(of(base + rng.normal(size=100)), of(base))["mean"].p_value for _ in range(60)]
    assert sum(p < 0.05 for p in chance) <= 7


def test_simulated_keywords_are_distinct_content_words_in_order():
    assert simulated_keywords("The MRI shows a dog, and a Dog.", 9, random.Random(0)) == ["MRI", "shows", "dog"]


def test_coverage_needs_whole_words():
    assert contains_all("A Dog's 3.5 cm ball.", ["dog", "3.5 cm"])
    assert not contains_all("Two dogs.", ["dog"])
