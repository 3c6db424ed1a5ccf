"""Words that are known to be true or false of their images, each with its evidence."""

import csv
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
import torch

from benchmarks.simulation import Study
from benchmarks.truth.lessons import Taught, written
from benchmarks.truth.measures import content, fact_verdicts
from benchmarks.truth.support.swaps import swaps
from pyro_kacap import Captioner
from pyro_kacap.decoding.support import Judge
from pyro_kacap.models.support import Weights
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import tokenize

Row = dict[str, Any]


class Words:
    """Each method gives a table with the columns of ``Evidence``, and ``true``, ``word``, ``text`` and ``kind``."""

    def __init__(self, study: Study, starter: str, data: str, lesson: int = 0) -> None:
        self.study, self.taught = study, Taught(starter, data, "captions", lesson)

    @cached_property
    def captioner(self) -> Captioner:
        return self.taught.model(self.study)

    @property
    def weights(self) -> Weights:
        return self.captioner._posterior.decoder.recipe.support

    def judge(self, image: Path) -> Judge:
        return self.captioner._posterior.judge(self.captioner._request((image, None), None))

    def swapped(self, count: int) -> pd.DataFrame:
        """A person's captions, the same with one word swapped, and another image's caption.

        ``pair`` marks the swapped word and the one that it replaced. A word of a moved caption is true if a caption
        of this image has it too.
        """
        truth, rng = self.study.some(self.taught.data, count), random.Random(0)
        texts = chain.from_iterable(self.study.truth(self.taught.data).values())
        counts = Counter(word for text in texts for word in tokenize(text.lower()))

        def rows(image: Path) -> Iterator[Row]:
            read, own = cache(partial(_rows, self.judge(image))), set(content(" ".join(truth[image])))
            for swap in swaps(truth[image], counts, rng):
                for text in (swap.true, swap.false):
                    for row in read(text):
                        pair = row["token"] == swap.place
                        yield row | {"kind": swap.kind, "pair": pair, "true": text == swap.true or not pair}
            yield from (row | {"kind": "whole", "pair": False, "true": True} for row in read(truth[image][0]))
            for row in read(truth[rng.choice([other for other in truth if other != image])][0]):
                yield row | {"kind": "moved", "pair": False, "true": not own.isdisjoint(content(row["word"]))}

        return self._once("swapped", [*truth], rows)

    def own(self, count: int) -> pd.DataFrame:
        """The model's own. A shop's facts are judged by its catalogue, and any other word by people's captions."""
        truth, captions = self.study.some(self.taught.data, count), written(self.study, self.taught, count)
        texts, entropies = (dict(zip(truth, captions[name], strict=True)) for name in ("captions", "entropy"))
        table = self.study.data / self.taught.data / "facts.csv"

        def rows(image: Path) -> Iterator[Row]:
            judge, said = self.judge(image), set(content(" ".join(truth[image])))
            verdicts = fact_verdicts(texts[image], image, truth[image], table) if table.exists() else {}
            for row in _rows(judge, texts[image]):
                kind, true = verdicts.get(row["word"], ("other", said.issuperset(content(row["word"]))))
                meaning = judge.decoder.encoders.meanings([row["word"]])[0]
                cosine = float(torch.cosine_similarity(judge.request.features[0, : len(meaning)], meaning, 0))
                rivals = {"entropy": entropies[image].get(row["word"], 0.0), "cosine": cosine}
                yield row | {"kind": kind, "true": true, **rivals}

        return self._once("own", [*truth], rows)

    def labelled(self, writer: str) -> pd.DataFrame:
        """Those of ``labels.csv``, which a model read beside their images. "man#2" is the second "man" of a text."""
        with Path(__file__).with_name("labels.csv").open(encoding="utf-8", newline="") as file:
            labels = {
                self.study.data / row["image"]: row
                for row in csv.DictReader(file)
                if (row["split"], row["writer"]) == (self.study.split, writer)
            }

        def rows(image: Path) -> Iterator[Row]:
            text, false, seen = labels[image]["text"], labels[image]["false"].split(), Counter[str]()
            for row in self._alone(image, text.split(", ")) if writer == "keywords" else _rows(self.judge(image), text):
                seen[word := row["word"]] += 1
                yield row | {"kind": writer, "true": word not in false and f"{word}#{seen[word]}" not in false}

        return self._once(f"labelled {writer}", [*labels], rows)

    def listed(self, count: int) -> pd.DataFrame:
        """As from a controlled list: words of the image's captions, and as many that only other images' have."""
        truth, rng = self.study.some(self.taught.data, count), random.Random(0)
        words = {image: [*filter(is_content_word, tokenize(" ".join(truth[image]).lower()))] for image in truth}

        def rows(image: Path) -> Iterator[Row]:
            said = set(content(" ".join(truth[image])))
            others = [word for own in words.values() for word in own if said.isdisjoint(content(word))]
            for true, pool in ((True, words[image]), (False, others)):
                chosen = [*dict.fromkeys(rng.choices(pool, k=4))]
                yield from (row | {"kind": "listed", "true": true} for row in self._alone(image, chosen))

        return self._once("listed", [*truth], rows)

    def rated(self, count: int) -> pd.DataFrame:
        """Flickr8k's pairs of a test image and a caption, with the mean ``rating`` of its three experts."""
        folder, pairs = self.study.data / self.taught.data, defaultdict[str, list[tuple[str, float]]](list)
        captions = dict(line.split("\t") for line in (folder / "Flickr8k.token.txt").read_text("utf-8").splitlines())
        for name, caption, *ratings in map(str.split, (folder / "ExpertAnnotations.txt").read_text().splitlines()):
            pairs[name].append((captions[caption], fmean(map(int, ratings))))

        def rows(image: Path) -> Iterator[Row]:
            judge = self.judge(image)
            return (row | {"rating": rating} for text, rating in pairs[image.name] for row in _rows(judge, text))

        return self._once("rated", [*self.study.some(self.taught.data, count, "test")], rows)

    def _alone(self, image: Path, words: Sequence[str]) -> Iterator[Row]:
        for word, [evidence] in zip(words, self.judge(image).evidence_alone(words), strict=True):
            yield evidence._asdict() | {"word": word.lower(), "text": word}

    def _once(self, name: str, images: list[Path], rows: Callable[[Path], Iterator[Row]]) -> pd.DataFrame:
        def measure() -> dict[str, Any]:
            self.captioner._encoders.features(images)
            return {"words": [row | {"image": i} for i, image in enumerate(images) for row in rows(image)]}

        key = {"words": name, "images": len(images), **self.taught._asdict()}
        return pd.DataFrame(self.study.once(key, measure)["words"])


def _rows(judge: Judge, text: str) -> list[Row]:
    tokens = tokenize(text)
    places = [place for place, token in enumerate(tokens) if is_content_word(token)]
    found = zip(places, judge.evidence(tokens), strict=True)
    return [each._asdict() | {"word": tokens[place].lower(), "token": place, "text": text} for place, each in found]
