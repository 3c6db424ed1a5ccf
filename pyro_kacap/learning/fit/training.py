"""A fit: where it starts, and its epochs."""

import hashlib
import json
import logging
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from tqdm import tqdm

from pyro_kacap.data import Record
from pyro_kacap.decoding import Example, Posterior, Request, decoder_class
from pyro_kacap.decoding.decoder import Batcher, Decoder, Recipe
from pyro_kacap.decoding.examples import features_of, shuffled_batches
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.encoders.sources import Source
from pyro_kacap.errors import KacapError
from pyro_kacap.fields.router import Router
from pyro_kacap.guides import inherit, initial_pair, without_updates
from pyro_kacap.learning.distributed import ALONE, ProcessGroup
from pyro_kacap.learning.fit.checkpoints import FitState
from pyro_kacap.learning.fit.corpus import Corpus, one_for_each_image, spread_of_features
from pyro_kacap.learning.svi import Schedule, Trainer, caption_loss, seeded
from pyro_kacap.models import Tempering
from pyro_kacap.progress import Bar
from pyro_kacap.settings import KEPT_FROM_START, FitSettings
from pyro_kacap.text.style import race_terms
from pyro_kacap.text.tokens import mostly_closed, tokenize

logger = logging.getLogger(__name__)

UNAIDED_SHARE = 0.4
UNAIDED_SHARE_BESIDE_TEACHER = 0.1  # the teacher's captions all go without keywords


def fit(
    records: Sequence[Record],
    encoders: Encoders,
    settings: FitSettings,
    start: Posterior | None = None,
    checkpoint: Path | None = None,
    progress: bool = False,
) -> tuple[Posterior, dict[str, Any]]:
    """The posterior of the epoch with the lowest validation loss, and a record of the run."""
    if settings.distil and start is None:
        raise KacapError("Distilling needs a model to learn from; start the fit from the current one.")
    kept = _kept_settings(start.decoder, settings) if start else {}
    group, settings = ProcessGroup.launched(), decoder_for(settings, start).recipe.settings(settings)
    progress, checkpoint = progress and group.leads, checkpoint if group.leads else None
    corpus = Corpus.of(records, encoders, settings.seed, progress, group)
    with seeded(settings.seed):
        posterior = before_fit(corpus, encoders, settings, start, progress)
    distilled = teacher_examples(start, corpus, progress) if settings.distil and start else []
    batcher = posterior.decoder.batcher(corpus.training, UNAIDED_SHARE_BESIDE_TEACHER if distilled else UNAIDED_SHARE)
    warm = start is not None and start.decoder.name == posterior.decoder.name
    with posterior.decoder.learning():
        record = train(posterior, corpus, settings, batcher, distilled, warm, checkpoint, progress, group)
    return posterior, record | {"settings": record["settings"] | kept}


def _kept_settings(start: Decoder, given: FitSettings) -> dict[str, Any]:
    """The start's own, and a refusal if another is asked for. A switch at its default asks for nothing."""
    shape = start.description().get("architecture", {})
    kept = {name: shape[name] for name in KEPT_FROM_START if shape.get(name) is not None}
    if shape:
        kept.setdefault("expandable_tokens", bool(shape["pseudo_tokens"]))
        kept |= {} if shape["standard_normal_prior"] else {"priors": "fan-in"}
    for name, value in kept.items():
        if (asked := getattr(given, name)) != value and not given.left_out(name):
            if not isinstance(asked, bool) or asked != getattr(FitSettings, name):
                raise KacapError(f"The starting model has {name}={value}; leave {name} out, or fit from scratch.")
            logger.warning("This fit keeps the starting model's %s=%s.", name, value)
    return kept


def decoder_for(settings: FitSettings, start: Posterior | None, encoder: str | None = None) -> type[Decoder]:
    if name := settings.decoder or (start.decoder.name if start else None):
        return decoder_class(name)
    usual = decoder_class("vlm")
    small = usual.recipe.unusable(settings) or (encoder and not Source.find(encoder).is_backbone)
    return decoder_class("mc3") if small else usual


@torch.no_grad()
def before_fit(
    corpus: Corpus, encoders: Encoders, settings: FitSettings, start: Posterior | None, progress: bool
) -> Posterior:
    """From ``start``, the fit keeps what was fitted, with its guide as the prior, and none of the later updates."""
    tempering = Tempering(settings.gaussian_weight, settings.mask_kl, slab=settings.priors != "paper")
    examples, old = corpus.training, start.decoder if start else None
    features = spread_of_features(examples)
    unseen = spread_of_features(corpus.validation) if corpus.validation else features
    router = Router.of(features, unseen, start.router if start else None)
    kind = decoder_for(settings, start)
    network = kind.new_network(examples, router, encoders, settings, old, progress)
    if old is None:
        model, guide = initial_pair(network, tempering)
    else:  # a model that changes its decoder keeps its size
        sizes = {name.rpartition("_")[2]: bank.members for name, bank in network.banks().items()}
        wake = {name: members // 4 for name, members in sizes.items() if kind is type(old)}
        model, guide = inherit(*without_updates(old.model, old.guide), network, tempering, field=0, wake=wake, words=())
    if settings.concentration:
        model.concentration = settings.concentration
    capitalized = 2 * sum(example.tokens[0].islower() for example in examples) < len(examples)
    captions = [example.tokens for example in examples]
    closed, terms = mostly_closed(captions), race_terms(captions) | (start.race_terms if start else frozenset())
    return Posterior(kind(model, guide, encoders), router, max(map(len, captions)), capitalized, {}, closed, terms)


def teacher_examples(teacher: Posterior, corpus: Corpus, progress: bool) -> list[Example]:
    """A teacher's caption for each of the corpus's, so that teacher and people weigh the same (Kim and Rush, 2016).

    People describe one image in many ways. Slots that are filled at the same time cannot agree on one of them, so a
    parallel decoder blends them. A teacher has already chosen.
    """
    images, written = one_for_each_image(corpus.training), {}
    with Bar("Captioning with the teacher", len(images), progress) as bar:
        for chunk in (images[start : start + 256] for start in range(0, len(images), 256)):
            for image, (best, *_) in zip(chunk, teacher.complete([*map(Request, features_of(chunk))]), strict=True):
                tokens = tokenize(best.text)
                written[id(image.features)] = Example(image.features, tokens, weights=(1.0,) * (len(tokens) + 1))
            bar.update(len(chunk))
    return [written[id(example.features)] for example in corpus.training]


def train(
    posterior: Posterior,
    corpus: Corpus,
    settings: FitSettings,
    batcher: Batcher,
    distilled: Sequence[Example] = (),
    warm: bool = False,
    checkpoint: Path | None = None,
    progress: bool = False,
    group: ProcessGroup = ALONE,
) -> dict[str, Any]:
    """Train ``posterior`` in place. A ``warm`` one has been trained at this task."""
    decoder, training, validation = posterior.decoder, [*corpus.training, *distilled], corpus.validation
    size = min(settings.batch_size, max(8, len(training) // 32) if settings.left_out("batch_size") else len(training))

    def validation_loss() -> float | None:
        fixed = random.Random(0)
        batches = (batcher(chunk, len(training), fixed) for chunk in shuffled_batches(validation, size, fixed))
        return caption_loss(decoder, batches) if validation else None

    steps_per_epoch = -(-len(training) // size)
    epochs = settings.epochs or _default_epochs(decoder.recipe, steps_per_epoch, warm)
    rate = settings.learning_rate / (3 if warm and settings.left_out("learning_rate") else 1)
    group.agree((settings, len(training), decoder.vocabulary), "settings, captions and starting model")
    schedule = Schedule(steps=epochs * steps_per_epoch, learning_rate=rate)
    trainer = Trainer(decoder, schedule, point_estimates=True, group=group)
    state = FitState(trainer, _signature(posterior, settings, training, validation))
    if checkpoint is not None:
        state.resume(checkpoint)
    state.follow_leader(group)
    logger.info("Fitting on %d captions for %d epochs.", len(training), epochs)

    total, done = trainer.schedule.steps, trainer.steps_taken
    with tqdm(total=total, initial=done, desc="Fitting", disable=None if progress else True) as bar:
        for epoch in range(len(state.epochs), epochs):
            # Each epoch has its own seed, so a resumed fit ends where an unbroken one would.
            rng = random.Random(f"{settings.seed}/{epoch}")
            sums: Counter[str] = Counter()
            with seeded(rng.getrandbits(63) + group.rank):
                for chunk in shuffled_batches(training, size, rng):
                    part, weight = group.part_of_batch(chunk)
                    sums.update(trainer.step(batcher(part, len(training), rng), data_weight=weight))
                    bar.update()
            terms = {name: fmean(group.gather(value)) / steps_per_epoch for name, value in sums.items()}
            close_epoch(state, terms, validation_loss())
            if checkpoint is not None:
                state.save(checkpoint)
            with tqdm.external_write_mode():
                logger.info("Epoch %d/%d: %s", epoch + 1, epochs, summary(state.epochs[-1]))
    state.restore(state.best)
    kept = _best_epoch(state.epochs) + 1
    logger.info("Kept epoch %d.", kept)
    chosen = {"decoder": decoder.name, "epochs": epochs, "gaussian_kl": settings.gaussian_weight}
    chosen |= {"concentration": decoder.model.concentration, "learning_rate": rate}
    chosen |= {"batch_size": size} if settings.left_out("batch_size") else {}
    return {
        "settings": asdict(settings) | chosen,
        "captions": len(corpus.training),
        "epochs": state.epochs,
        "kept": kept,
    }


def _default_epochs(recipe: Recipe, steps_per_epoch: int, warm: bool) -> int:
    """About the recipe's steps, without going over a small data set so often that it is learned by heart."""
    return max(recipe.fewest_epochs, min(12 if warm else 30, round(recipe.fit_steps / steps_per_epoch)))


def close_epoch(state: FitState, terms: dict[str, float], validation_loss: float | None) -> None:
    guide = state.trainer.decoder.guide
    undecided = sum(int(((bank.mask_logit.sigmoid() - 0.5).abs() < 0.4).sum()) for bank in guide.banks.values())
    state.epochs.append(
        {"terms": terms, "validation_loss": validation_loss, "active": guide.active_counts(), "undecided": undecided}
    )
    if _best_epoch(state.epochs) == len(state.epochs) - 1:
        state.keep_as_best()


def _best_epoch(epochs: list[dict[str, Any]]) -> int:
    """Without validation data, the last."""
    return min(reversed(range(len(epochs))), key=lambda i: epochs[i]["validation_loss"] or 0.0)


def summary(epoch: dict[str, Any]) -> str:
    terms = epoch["terms"]
    parts = [f"-ELBO {sum(terms.values()):.2f} a caption ({', '.join(f'{k} {v:.2f}' for k, v in terms.items())})"]
    if epoch["validation_loss"] is not None:
        parts.append(f"validation loss {epoch['validation_loss']:.3f} a word")
    for kind in ("units", "tokens"):
        if counts := [str(count) for name, count in epoch["active"].items() if name.endswith(kind)]:
            parts.append(f"active {kind} {'/'.join(counts)}")
    return "; ".join(parts)


def _signature(posterior: Posterior, settings: FitSettings, *examples: list[Example]) -> str:
    """The starting weights stand for the start model, the words and the encoder; the landmarks, for the images."""
    rows = [[(example.tokens, example.keywords) for example in part] for part in examples]
    digest = hashlib.sha256(json.dumps([asdict(settings), rows]).encode())
    decoder = posterior.decoder
    tensors = [*decoder.network.state_dict().values(), *decoder.guide.parameters(), posterior.router.landmarks]
    for tensor in tensors:
        digest.update(tensor.detach().to("cpu", torch.float32).numpy().tobytes())
    return digest.hexdigest()
