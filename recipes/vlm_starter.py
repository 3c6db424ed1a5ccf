"""Train the vlm starter on text alone. SENTENCES has a line for each photo: a JSON list of its COCO captions.

The photo itself is never seen. Its captions' content words, shuffled, stand in for its image tokens. An interrupted run
resumes from OUT.checkpoint.
"""

import json
import logging
import random
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean

import click
import torch

from pyro_kacap import Captioner, FitSettings
from pyro_kacap.decoding import Example, Posterior
from pyro_kacap.decoding.examples import Span
from pyro_kacap.decoding.vlm.batches import WordingBatcher
from pyro_kacap.decoding.vlm.decoder import VlmDecoder
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.fields.router import Router
from pyro_kacap.guides import initial_pair
from pyro_kacap.learning.fit.checkpoints import FitState
from pyro_kacap.learning.fit.training import close_epoch
from pyro_kacap.learning.svi import Schedule, Trainer, seeded
from pyro_kacap.models import Tempering
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import join_tokens, token_key
from recipes.cataloguing import reworded
from recipes.sentences import COLOURS, Caption, Grammar, cleaned
from recipes.typed_keywords import typed

SOURCES = [
    {
        "name": "COCO Captions, text only",
        "terms": "CC BY 4.0 (https://creativecommons.org/licenses/by/4.0/); the sentences were filtered and reworded",
        "credit": "COCO Consortium; Chen, Fang, Lin, Vedantam, Gupta, Dollár and Zitnick, 2015 (https://cocodataset.org)",
    },
    {"name": "SmolVLM-500M-Instruct, frozen", "terms": "Apache-2.0", "credit": "Hugging Face; Marafioti et al., 2025"},
    {"name": "SigLIP base, frozen", "terms": "Apache-2.0", "credit": "Google; Zhai et al., 2023"},
]
PARTS = 20  # the one pass over the photos is recorded, and can be resumed, in so many epochs
PHOTOS_AT_ONCE, FEWEST_CAPTIONS = 4, 4
FEATURES = (65, 960)  # SigLIP's pooled one, and the backbone's image tokens
_KNOWN_SENTENCES, _LONGEST = 800, 18
_WORDS_SHOWN = 0.75
_PICTURES, _UNAIDED, _SINGLE_WORDS = 0.2, 0.6, 0.25  # shares of the photos, of the photos, and of the captions


class StarterBatcher(WordingBatcher):
    """Once no keyword is pending, a content word is a fact of an image that was never seen, so the backbone chooses it.

    Before that, content words are how a sentence gets from one keyword to the next, and are learned.
    """

    def _learned_shares(self, words: Sequence[str], keywords: Sequence[Span]) -> list[float]:
        last = max((end for _, end in keywords), default=0)
        return [float(place < last or not is_content_word(word)) for place, word in enumerate(words)]


def examples_of(captions: list[Caption], grammar: Grammar, encoders: Encoders, rng: random.Random) -> list[Example]:
    """The best caption is often learned unaided, and the rest always with keywords."""
    words = [word for caption in captions for word in map(token_key, caption) if is_content_word(word)]
    is_picture = rng.random() < _PICTURES
    shown = [word for word in dict.fromkeys(words) if rng.random() < _WORDS_SHOWN ** (1 / words.count(word))]
    shown += rng.choices(["painting", "painting", "drawing", "art"], k=2) * is_picture
    features = VlmDecoder.stand_in(encoders, rng.sample(shown, len(shown)), FEATURES)
    examples, captions = [], sorted(captions, key=partial(_merit, captions), reverse=True)
    if not is_picture and rng.random() < _UNAIDED:
        best, *captions = captions
        examples.append(Example(features, best, weights=(1.0,) * (len(best) + 1)))
    for caption in captions:
        if rng.random() < _SINGLE_WORDS:
            examples.append(Example(features, caption))
        else:
            tokens, given = reworded(caption, grammar, is_picture, rng)
            examples.append(Example(features, tokens, typed(tokens, grammar, given, rng)))
    return examples


def _merit(captions: list[Caption], caption: Caption) -> float:
    """The best agrees with the others, and for choice is a full sentence with colours: the backbone sees those well."""

    def grams(caption: Caption) -> set[tuple[str, ...]]:
        keys = list(map(token_key, caption))
        runs = (tuple(keys[i : i + n]) for n in (1, 2, 3) for i in range(len(keys) - n))
        return {run for run in runs if any(map(is_content_word, run))}

    own = grams(caption)
    agreement = fmean(len(own & grams(c)) / max(1, len(own | grams(c))) for c in captions if c is not caption)
    return agreement + 0.02 * (min(2, len(COLOURS & set(caption))) + bool({"is", "are"} & set(caption)))


@click.command(help=__doc__)
@click.argument("sentences", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--photos", default=4_000, show_default=True, help="How many to learn from, each once.")
@click.option("--plain", is_flag=True, help="Train the twin: ordinary units, and no pseudo-tokens.")
def main(sentences: Path, out: Path, photos: int, plain: bool) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pyro_kacap").setLevel(logging.INFO)
    settings = FitSettings(
        decoder="vlm", epochs=PARTS, gaussian_kl=0.003, expandable_units=not plain, expandable_tokens=not plain
    )
    settings, rng = VlmDecoder.recipe.settings(settings), random.Random(0)
    encoders = VlmDecoder.encoders_named(None, torch.device("cpu"))
    sound = cleaned(list(map(json.loads, sentences.read_bytes().splitlines())))
    grammar = Grammar([*chain.from_iterable(sound)])
    usable = [found for photo in sound if len(found := [*filter(grammar.is_polished, photo)]) >= FEWEST_CAPTIONS]
    # People type more keywords than most of COCO's captions name things.
    usable.sort(key=lambda captions: rng.gauss(fmean(len(grammar.things(c)) for c in captions), 0.7), reverse=True)
    chosen = rng.sample(usable[:photos], photos)
    groups = [examples_of(captions, grammar, encoders, rng) for captions in chosen]
    corpus = list(chain.from_iterable(groups))

    known = [join_tokens(max(captions, key=partial(_merit, captions))) for captions in chosen[:_KNOWN_SENTENCES]]
    router = Router.without_images(*FEATURES, encoders.sentences(known))
    with seeded(0):
        network = VlmDecoder.new_network(corpus, router, encoders, settings, None, False)
        decoder = VlmDecoder(*initial_pair(network, Tempering(settings.gaussian_weight, settings.mask_kl)), encoders)
    before = partial(decoder.bare().network.predict, latents=decoder.bare().mean(0))
    steps = photos // PHOTOS_AT_ONCE // PARTS
    batcher = StarterBatcher(decoder.network, encoders.language_model, corpus, 0.0, Counter(), before)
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

    settings = replace(settings, concentration=decoder.model.concentration)
    record = {"settings": asdict(settings), "captions": len(corpus), "epochs": state.epochs, "kept": PARTS}
    posterior = Posterior(decoder, router, _LONGEST, capitalized=True, closed=True)
    Captioner(posterior, record | {"precisions": [], "sources": SOURCES}).save(out)
    shutil.rmtree(checkpoint)


if __name__ == "__main__":
    main()
