"""Reference captions, simulated keywords and scores."""

import contextlib
import io
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from pyro_kacap import Caption, Captioner, KacapError, Record
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import token_key, tokenize

References = dict[Path, list[str]]


def references(records: Iterable[Record], split: str) -> References:
    found: References = {}
    for record in records:
        if record.split == split and record.caption:
            found.setdefault(record.image, []).append(record.caption)
    return found


def simulated_keywords(caption: str, count: int, rng: random.Random) -> list[str]:
    """Up to ``count`` distinct content words of a caption, chosen at random and left in the caption's order."""
    words: dict[str, str] = {}
    for position, token in enumerate(tokenize(caption)):
        if is_content_word(token_key(token)):
            words.setdefault(token_key(token), token if position else token_key(token))
    chosen = rng.sample(list(words), min(count, len(words)))
    return [word for key, word in words.items() if key in chosen]


def caption_all(
    captioner: Captioner, images: Sequence[Path], keywords: Sequence[Sequence[str]] = (), keep_order: bool = False
) -> list[Caption]:
    captions = []
    for result in captioner.caption_many(
        zip(images, keywords or [()] * len(images), strict=True), keep_order=keep_order
    ):
        if isinstance(result, KacapError):
            raise result
        captions.append(result)
    return captions


def score(captions: Sequence[str], truths: Sequence[Sequence[str]]) -> dict[str, float]:
    """pycocoevalcap's scores after its own tokenizer, which needs Java."""
    groups = [[caption, *truth] for caption, truth in zip(captions, truths, strict=True)]
    # The tokenizer matches its output to its input by line, so a line break would shift every later row.
    raw = {i: [{"caption": " ".join(text.split())} for text in group] for i, group in enumerate(groups)}
    tokenized = PTBTokenizer().tokenize(raw)
    wanted, written = {i: t[1:] for i, t in tokenized.items()}, {i: t[:1] for i, t in tokenized.items()}
    with contextlib.redirect_stdout(io.StringIO()):
        return {
            "BLEU-4": Bleu(4).compute_score(wanted, written)[0][3],
            "ROUGE-L": float(Rouge().compute_score(wanted, written)[0]),
            "CIDEr": float(Cider().compute_score(wanted, written)[0]),
        }
