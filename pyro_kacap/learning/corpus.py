"""Records from a caption file, made ready to fit on: split, tokenized, and with their images' features."""

import logging
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from pyro_kacap.data import Record
from pyro_kacap.encoders import Encoders, FeatureRows
from pyro_kacap.errors import DataError, KeywordError
from pyro_kacap.learning.distributed import ALONE, ProcessGroup
from pyro_kacap.learning.shared_features import share_features
from pyro_kacap.text import MAX_CAPTION_TOKENS, Vocabulary, parse_keywords
from pyro_kacap.text.tokens import token_key, tokenize

logger = logging.getLogger(__name__)

_COMFORTABLE_VOCABULARY, _HIGHEST_MIN_COUNT = 3_000, 5
_MOST_VALIDATION_IMAGES = 500


class Sentence(NamedTuple):
    image: int
    tokens: list[str]
    keywords: tuple[str, ...]


@dataclass(frozen=True)
class Corpus:
    features: FeatureRows
    training: list[Sentence]
    validation: list[Sentence]  # empty if there are too few images to spare any

    @classmethod
    def of(
        cls, records: Sequence[Record], encoders: Encoders, seed: int, progress: bool, group: ProcessGroup = ALONE
    ) -> "Corpus":
        training, validation = _split([record for record in records if (record.caption or "").strip()], seed)
        images = {path: i for i, path in enumerate(dict.fromkeys(record.image for record in training + validation))}
        if group.size > 1:
            share_features(encoders, list(images), group, progress)
        features = encoders.features(list(images), progress)
        for error in features.failures.values():
            logger.warning("Left out: %s", error)

        def sentences(part: list[Record]) -> list[Sentence]:
            readable = [r for r in part if images[r.image] not in features.failures] if features.failures else part
            tokens = shortened([tokenize(record.caption or "") for record in readable])
            return [Sentence(images[r.image], t, _keywords(r)) for r, t in zip(readable, tokens, strict=True)]

        corpus = cls(features, sentences(training), sentences(validation))
        if not corpus.training:
            raise DataError("There is no readable image with a caption to train on; check the captions and splits.")
        return corpus

    def vocabulary(self, start: Vocabulary) -> Vocabulary:
        """Every word of a small corpus. A large one drops its rarest words, which it could not learn anyway."""
        counts = Counter(map(token_key, chain.from_iterable(sentence.tokens for sentence in self.training)))
        ranked = sorted(counts.values(), reverse=True)
        min_count = 1 + min(_HIGHEST_MIN_COUNT - 1, sum(ranked[_COMFORTABLE_VOCABULARY:][:1]))
        typed = [token for sentence in self.training for keyword in sentence.keywords for token in tokenize(keyword)]
        return start.extended((sentence.tokens for sentence in self.training), typed=typed, min_count=min_count)


def shortened(captions: list[list[str]]) -> list[list[str]]:
    if count := sum(len(tokens) > MAX_CAPTION_TOKENS for tokens in captions):
        logger.warning("%d captions were shortened to %d words and marks for training.", count, MAX_CAPTION_TOKENS)
    return [tokens[:MAX_CAPTION_TOKENS] for tokens in captions] if count else captions


def _keywords(record: Record) -> tuple[str, ...]:
    try:
        return parse_keywords(record.keywords) if record.keywords else ()
    except KeywordError as error:
        logger.warning("The keywords of %s are ignored: %s", record.image, error)
        return ()


def _split(records: list[Record], seed: int) -> tuple[list[Record], list[Record]]:
    """The file's own splits where it has them. Without validation images, a tenth of the images is held out."""
    training = [record for record in records if record.split == "train"]
    unmarked = [record for record in records if record.split is None]
    if training and unmarked:
        logger.warning("%d captions belong to no split and are left out.", len(unmarked))
    training = training or unmarked
    validation = [record for record in records if record.split == "val"]
    images = list(dict.fromkeys(record.image for record in validation or training))
    count = min(_MOST_VALIDATION_IMAGES, len(images) if validation else len(images) // 10 * (len(images) >= 30))
    held_out = set(random.Random(seed).sample(images, count))
    if validation:
        return training, [record for record in validation if record.image in held_out]
    return [r for r in training if r.image not in held_out], [r for r in training if r.image in held_out]
