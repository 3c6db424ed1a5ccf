"""Training a decoder on captioned images (Eq. 15)."""

import hashlib
import json
import logging
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from tqdm import tqdm

from pyro_kacap.data import Record
from pyro_kacap.encoders import Encoders
from pyro_kacap.errors import KacapError
from pyro_kacap.learning.checkpoints import FitState
from pyro_kacap.learning.corpus import Corpus, Sentence
from pyro_kacap.learning.distilling import teacher_examples
from pyro_kacap.learning.distributed import ALONE, ProcessGroup
from pyro_kacap.learning.examples import Example, TupleMaker, shuffled_batches
from pyro_kacap.learning.makers import batch_maker
from pyro_kacap.learning.starting import before_fit
from pyro_kacap.learning.svi import Schedule, Trainer, caption_loss, seeded
from pyro_kacap.models import Batch
from pyro_kacap.posterior import Posterior
from pyro_kacap.settings import FitSettings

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
    group = ProcessGroup.launched()
    progress, checkpoint = progress and group.leads, checkpoint if group.leads else None
    corpus = Corpus.of(records, encoders, settings.seed, progress, group)
    with seeded(settings.seed):
        posterior = before_fit(corpus, encoders, settings, start, progress)
    taught = []
    if settings.distil and start is not None:
        taught = teacher_examples(start, encoders.meanings, corpus, posterior.vocabulary, progress)
    maker = partial(batch_maker, unaided=UNAIDED_SHARE_BESIDE_TEACHER if taught else UNAIDED_SHARE)
    warm = start is not None and start.network.architecture.decoder == posterior.network.architecture.decoder
    return posterior, train(posterior, corpus, settings, maker, taught, warm, checkpoint, progress, group)


def train(
    posterior: Posterior,
    corpus: Corpus,
    settings: FitSettings,
    new_maker: Callable[[Posterior, list[Example]], TupleMaker],
    taught: Sequence[Example] = (),
    warm: bool = False,
    checkpoint: Path | None = None,
    progress: bool = False,
    group: ProcessGroup = ALONE,
) -> dict[str, Any]:
    """Train ``posterior`` in place, on ``taught`` beside the corpus. A ``warm`` one has been trained at this task."""

    def examples(sentences: list[Sentence]) -> list[Example]:
        return [Example.of(*sentence, posterior.vocabulary) for sentence in sentences]

    training, validation = examples(corpus.training), examples(corpus.validation)
    maker = new_maker(posterior, training)
    training += taught
    size = min(settings.batch_size, max(8, len(training) // 32))

    def batch(chunk: list[Example], rng: random.Random) -> Batch:
        return maker.batch(chunk, corpus.features[[example.image for example in chunk]], len(training), rng)

    def validation_loss() -> float | None:
        fixed = random.Random(0)
        batches = (batch(chunk, fixed) for chunk in shuffled_batches(validation, size, fixed))
        return caption_loss(posterior, batches) if validation else None

    steps_per_epoch = -(-len(training) // size)
    epochs = settings.epochs or _default_epochs(steps_per_epoch, warm)
    rate = settings.learning_rate / (3 if warm else 1)
    group.agree((settings, len(training), posterior.vocabulary.words), "settings, captions and starting model")
    schedule = Schedule(steps=epochs * steps_per_epoch, learning_rate=rate)
    trainer = Trainer(posterior, schedule, point_estimates=True, group=group)
    state = FitState(trainer, _signature(posterior, settings, training, validation))
    if checkpoint is not None:
        state.resume(checkpoint)
    state.follow_leader(group)
    logger.info(
        "Fitting on %d captions, with %d words, for %d epochs.", len(training), len(posterior.vocabulary.words), epochs
    )

    total, done = trainer.schedule.steps, trainer.steps_taken
    with tqdm(total=total, initial=done, desc="Fitting", disable=None if progress else True) as bar:
        for epoch in range(len(state.epochs), epochs):
            # Each epoch has its own seed, so a resumed fit ends where an unbroken one would.
            rng = random.Random(f"{settings.seed}/{epoch}")
            sums: Counter[str] = Counter()
            with seeded(rng.getrandbits(63) + group.rank):
                for chunk in shuffled_batches(training, size, rng):
                    part, weight = group.part_of_batch(chunk)
                    sums.update(trainer.step(batch(part, rng), weight))
                    bar.update()
            terms = {name: fmean(group.gather(value)) / steps_per_epoch for name, value in sums.items()}
            _close_epoch(state, terms, validation_loss())
            if checkpoint is not None:
                state.save(checkpoint)
            with tqdm.external_write_mode():
                logger.info("Epoch %d/%d: %s", epoch + 1, epochs, _summary(state.epochs[-1]))
    state.restore(state.best)
    kept = _best_epoch(state.epochs) + 1
    logger.info("Kept epoch %d.", kept)
    chosen = {
        "decoder": posterior.network.architecture.decoder,
        "epochs": epochs,
        "gaussian_kl": settings.gaussian_weight,
    }
    return {
        "settings": asdict(settings) | chosen,
        "captions": len(corpus.training),
        "epochs": state.epochs,
        "kept": kept,
    }


def _default_epochs(steps_per_epoch: int, warm: bool) -> int:
    """About 2,500 steps, without going over a small data set so often that it is learned by heart."""
    return max(3, min(12 if warm else 30, round(2_500 / steps_per_epoch)))


def _close_epoch(state: FitState, terms: dict[str, float], validation_loss: float | None) -> None:
    guide = state.trainer.posterior.guide
    undecided = sum(int(((bank.mask_logit.sigmoid() - 0.5).abs() < 0.4).sum()) for bank in guide.banks.values())
    state.epochs.append(
        {"terms": terms, "validation_loss": validation_loss, "active": guide.active_counts(), "undecided": undecided}
    )
    if _best_epoch(state.epochs) == len(state.epochs) - 1:
        state.keep_as_best()


def _best_epoch(epochs: list[dict[str, Any]]) -> int:
    """Without validation data, the last."""
    return min(reversed(range(len(epochs))), key=lambda i: epochs[i]["validation_loss"] or 0.0)


def _summary(epoch: dict[str, Any]) -> str:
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
    rows = [[(example.image, example.words, example.keywords) for example in part] for part in examples]
    digest = hashlib.sha256(json.dumps([asdict(settings), rows]).encode())
    tensors = [*posterior.network.state_dict().values(), *posterior.guide.parameters(), posterior.atlas.landmarks]
    for tensor in tensors:
        digest.update(tensor.detach().to("cpu", torch.float32).numpy().tobytes())
    return digest.hexdigest()
