"""Train the vlm starter on text alone. SENTENCES has a line for each photo: a JSON list of its COCO captions.

The photo itself is never seen. Its captions' content words, shuffled, stand in for its image tokens. An interrupted run
resumes from OUT.checkpoint.
"""

import json
import logging
import random
import shutil
from collections import Counter
from dataclasses import asdict, replace
from itertools import chain, pairwise
from pathlib import Path
from statistics import fmean

import click
import torch

from pyro_kacap import Captioner, FitSettings
from pyro_kacap.decoding import Example, Posterior
from pyro_kacap.decoding.vlm.decoder import VlmDecoder
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.fields.router import Router
from pyro_kacap.guides import initial_pair
from pyro_kacap.learning.fit.checkpoints import FitState
from pyro_kacap.learning.fit.training import close_epoch
from pyro_kacap.learning.svi import Schedule, Trainer, seeded
from pyro_kacap.models import Tempering
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.english import DANGLING, is_content_word, wrong_article
from pyro_kacap.text.tokens import is_word, join_tokens, token_key, tokenize

SOURCES = [
    {
        "name": "COCO Captions, text only",
        "terms": "CC BY 4.0 (https://creativecommons.org/licenses/by/4.0/); the sentences were filtered and respelled",
        "credit": "COCO Consortium; Chen, Fang, Lin, Vedantam, Gupta, Dollár and Zitnick, 2015 (https://cocodataset.org)",
    },
    {"name": "SmolVLM-256M-Instruct, frozen", "terms": "Apache-2.0", "credit": "Hugging Face; Marafioti et al., 2025"},
    {"name": "SigLIP base, frozen", "terms": "Apache-2.0", "credit": "Google; Zhai et al., 2023"},
]
PARTS = 10  # the one pass over the photos is recorded, and can be resumed, in so many epochs
PHOTOS_AT_ONCE, CAPTIONS_EACH = 4, 4
FEATURES = (65, 768)  # SigLIP's pooled one, and the backbone's image tokens
_KNOWN_SENTENCES = 800
_ABOUT_THE_PHOTO = {
    "there",
    "this",
    "these",
    "picture",
    "image",
    "photo",
    "photograph",
    "shot",
    "view",
    "close",
    "closeup",
}
_COLOURS = {"black", "white", "brown", "gray", "red", "orange", "yellow", "green", "blue", "purple", "pink"}
_RAREST, _SHORTEST, _LONGEST = 4, 7, 17
_WORDS_SHOWN = 0.75
# Units that learned on stand-ins overrule what the backbone sees in a real image. So they are turned down afterwards,
# except while a keyword is pending.
_UNAIDED_STRENGTH = 0.5

Caption = list[str]


def cleaned(photos: list[list[str]]) -> list[list[Caption]]:
    """Each word in its commonest spelling, one capital and one full stop. A sentence with a likely slip is dropped."""
    tokenized = [[tokenize(text.strip().rstrip(". ")) for text in photo] for photo in photos]
    counts = Counter(map(token_key, chain.from_iterable(chain.from_iterable(tokenized))))
    usual = Vocabulary().extended(chain.from_iterable(tokenized))

    def is_sound(keys: list[str]) -> bool:
        return (
            _SHORTEST <= len(keys) <= _LONGEST
            and all(counts[key] >= _RAREST and (is_word(key) or key in (",", "'s")) for key in keys)
            and not any(first == second or wrong_article(first, second) for first, second in pairwise(keys))
            and is_word(keys[0])
            and keys[-1] not in DANGLING
            and _ABOUT_THE_PHOTO.isdisjoint(keys[:5])
            and sum(key.isupper() for key in keys) < 2
        )

    def respelled(keys: list[str]) -> Caption:
        first, *rest = (usual.spellings[usual.id(key)] for key in keys)
        return [first[0].upper() + first[1:], *rest, "."]

    keyed = [[list(map(token_key, tokens)) for tokens in photo] for photo in tokenized]
    return [[respelled(keys) for keys in photo if is_sound(keys)] for photo in keyed]


def examples_of(captions: list[Caption], encoders: Encoders, rng: random.Random) -> list[Example]:
    """The best caption is learned unaided, and the rest mostly with keywords.

    The best agrees with the others, and for choice is a full sentence that names colours, which the backbone sees well.
    """
    words = [list(filter(is_content_word, map(token_key, c))) for c in captions]
    shown = [word for word in chain.from_iterable(words) if rng.random() < _WORDS_SHOWN]
    features = VlmDecoder.stand_in(encoders, rng.sample(shown, len(shown)), FEATURES)

    def grams(caption: Caption) -> set[tuple[str, ...]]:
        keys = list(map(token_key, caption))
        runs = (tuple(keys[i : i + n]) for n in (1, 2, 3) for i in range(len(keys) - n))
        return {run for run in runs if any(map(is_content_word, run))}

    def merit(caption: Caption) -> float:
        own = grams(caption)
        agreement = fmean(len(own & grams(c)) / max(1, len(own | grams(c))) for c in captions if c is not caption)
        return agreement + 0.02 * (min(2, len(_COLOURS & set(caption))) + bool({"is", "are"} & set(caption)))

    best, *others = sorted(captions, key=merit, reverse=True)[:CAPTIONS_EACH]
    return [Example(features, best, weights=(1.0,) * (len(best) + 1)), *(Example(features, c) for c in others)]


@click.command(help=__doc__)
@click.argument("sentences", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--photos", default=1_600, show_default=True, help="How many to learn from, each once.")
@click.option("--plain", is_flag=True, help="Train the twin: ordinary units, and no pseudo-tokens.")
def main(sentences: Path, out: Path, photos: int, plain: bool) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pyro_kacap").setLevel(logging.INFO)
    settings = FitSettings(
        decoder="vlm", epochs=PARTS, gaussian_kl=0.003, expandable_units=not plain, expandable_tokens=not plain
    )
    settings, rng = VlmDecoder.recipe.settings(settings), random.Random(0)
    encoders = VlmDecoder.encoders_named(None, torch.device("cpu"))
    usable = [c for c in cleaned(list(map(json.loads, sentences.read_bytes().splitlines()))) if len(c) >= CAPTIONS_EACH]
    groups = [examples_of(captions, encoders, rng) for captions in rng.sample(usable, photos)]
    corpus = list(chain.from_iterable(groups))

    known = encoders.sentences([join_tokens(best.tokens) for best, *_ in groups[:_KNOWN_SENTENCES]])
    router = Router.without_images(*FEATURES, known)
    with seeded(0):
        network = VlmDecoder.new_network(corpus, router, encoders, settings, None, False)
        decoder = VlmDecoder(*initial_pair(network, Tempering(settings.gaussian_weight, settings.mask_kl)), encoders)
    steps, batcher = photos // PHOTOS_AT_ONCE // PARTS, decoder.batcher(corpus, unaided=0.15)
    # The masks wait longer than in a fit, or they would shut most units before those have learned anything.
    schedule = Schedule(steps=steps * PARTS, learning_rate=settings.learning_rate, masks_from=0.3)
    trainer = Trainer(decoder, schedule, point_estimates=True)
    state, checkpoint = FitState(trainer, json.dumps([asdict(settings), photos])), out.with_suffix(".checkpoint")
    state.resume(checkpoint)
    for part in range(len(state.epochs), PARTS):
        sums, rng = Counter[str](), random.Random(part)
        with seeded(part):
            for start in range(part * steps * PHOTOS_AT_ONCE, (part + 1) * steps * PHOTOS_AT_ONCE, PHOTOS_AT_ONCE):
                chunk = list(chain.from_iterable(groups[start : start + PHOTOS_AT_ONCE]))
                sums.update(trainer.step(batcher(chunk, len(corpus), rng)))
        close_epoch(state, {name: value / steps for name, value in sums.items()}, None)
        state.save(checkpoint)
        terms = ", ".join(f"{name} {value:.2f}" for name, value in state.epochs[-1]["terms"].items())
        click.echo(f"Part {part + 1}/{PARTS}: {terms}; {sum(decoder.guide.active_counts().values())} active", err=True)

    decoder.network.strength[0] = _UNAIDED_STRENGTH
    settings = replace(settings, concentration=decoder.model.concentration)
    record = {"settings": asdict(settings), "captions": len(corpus), "epochs": state.epochs, "kept": PARTS}
    posterior = Posterior(decoder, router, _LONGEST + 1, capitalized=True)
    Captioner(posterior, record | {"precisions": [], "sources": SOURCES}).save(out)
    shutil.rmtree(checkpoint)


if __name__ == "__main__":
    main()
