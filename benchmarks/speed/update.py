"""An update beside PEFT's LoRA. Both start from cached image tokens, and write titles for unseen products."""

from pathlib import Path

from benchmarks.common import caption_all, score
from benchmarks.simulation import Study
from benchmarks.speed.clock import Rows, against, seconds
from benchmarks.truth import measures, rivals
from pyro_kacap import Captioner

_TAUGHT, _SCORED = 150, 50


def measure(study: Study) -> Rows:
    feedback, truth = study.feedback("fashion", "captions", _TAUGHT, 0), study.some("fashion", _SCORED)
    starter, taught, writers = Captioner.starter(), list[Captioner](), list[rivals.Writer]()
    encoders, images = starter._encoders, [Path(str(item.image)) for item in feedback]
    labels = [*zip(encoders.features(images)[range(_TAUGHT)], (item.caption or "" for item in feedback), strict=True)]
    updating = seconds(lambda: taught.append(starter.update(feedback)))
    tuning = seconds(lambda: writers.append(rivals.lora(encoders.language_model, labels)))
    ours = [caption.text for caption in caption_all(taught[0], [*truth])]
    theirs = writers[0](encoders.features([*truth])[range(_SCORED)])
    for name, texts, taken in (("kacap", ours, updating), ("LoRA", theirs, tuning)):
        facts = measures.shop_facts(dict(zip(truth, texts, strict=True)), truth, study.data / "fashion" / "facts.csv")
        scores = f"net {facts['net']:.2f}, a wrong brand in {facts['brand wrong']:.0%}"
        yield [name, f"{against(taken, updating)}; {scores}; CIDEr {score(texts, [*truth.values()])['CIDEr']:.2f}"]
