"""BLEU, METEOR, ROUGE-L and CIDEr-D, from pycocoevalcap's scorers.

Each metric is kept as counts for each image and a formula for their sums. Any subset or resample of the images can
then be scored without reading the captions again.
"""

import logging
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import regex
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor import meteor as meteor_wrapper
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer import ptbtokenizer

log = logging.getLogger(__name__)

Pair = tuple[str, Sequence[str]]  # a caption, and its image's references

_JAVA_SETTINGS = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")
_BRACKETS = dict(zip("()[]{}", ("-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"), strict=True))
# Without Java. NLTK's and Moses' tokenizers agree with it less often, above all on captions of several sentences.
_TOKEN = regex.compile(
    r"""(?:\p{L}\.){2,} | \b(?:mr|mrs|dr|st|vs|etc)\.
      | \w+?(?=n't\b) | n't\b | '(?:s|re|ve|ll|d|m)\b
      | \w+ (?: [-/]\w+ | (?<=\d)[.,:]\d+ )*
      | [^\s"“”–—…]""",
    regex.VERBOSE,
)


class NoJava(Exception):
    """Java is missing or failed. The message is the cause."""


@dataclass(frozen=True)
class Metric:
    counts: np.ndarray  # (images, counts)
    formula: Callable[[np.ndarray], np.ndarray]  # from summed counts (..., counts) to scores (...)

    def score(self) -> float:
        return float(self.formula(self.counts.sum(0)))


@dataclass(frozen=True)
class Measurement:
    """One set of captions under each metric that could be computed."""

    metrics: dict[str, Metric]

    def scores(self) -> dict[str, float]:
        return {name: metric.score() for name, metric in self.metrics.items()}

    def subset(self, images: Sequence[int]) -> "Measurement":
        """CIDEr keeps the n-gram weights of the whole set."""
        return Measurement({name: Metric(m.counts[list(images)], m.formula) for name, m in self.metrics.items()})


def measure(*systems: Sequence[Pair], meteor: bool = True) -> list[Measurement]:
    """Measure several sets of captions at once, since METEOR takes seconds to start."""
    try:
        clean = _tokenized(systems, with_java=True)
    except NoJava as cause:
        log.warning("%s, so METEOR is left out, and the other scores use an approximate tokenizer.", cause)
        clean, meteor = _tokenized(systems, with_java=False), False
    if any(len(pairs) == 1 for pairs in clean):
        log.warning("CIDEr is left out: it weighs words by their rarity, and so needs a corpus and not one image.")
    meteor_counts = _meteor_counts([pair for pairs in clean for pair in pairs]) if meteor else {}
    return [_measurement(pairs, meteor_counts) for pairs in clean]


def _tokenized(systems: Sequence[Sequence[Pair]], with_java: bool) -> list[list[Pair]]:
    captions = iter(tokenized([caption for pairs in systems for caption, _ in pairs], with_java))
    truths = iter(tokenized([text for pairs in systems for _, truth in pairs for text in truth], with_java))
    return [[(next(captions), tuple(islice(truths, len(truth)))) for _, truth in pairs] for pairs in systems]


def tokenized(texts: Sequence[str], with_java: bool) -> list[str]:
    """Penn Treebank tokens in lower case, without punctuation. Without Java, some abbreviations and symbols differ."""
    # Java's output is matched to its input by line, so a line break would shift every later caption.
    lines = [" ".join(text.split()) for text in texts]
    if with_java:
        jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
        arguments = ["-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
        tokens = [line.rstrip().split(" ") for line in _run_java(arguments, lines)]
    else:
        tokens = [[_BRACKETS.get(t, t) for t in _TOKEN.findall(line.lower().replace("’", "'"))] for line in lines]
    return [" ".join(token for token in line if token not in ptbtokenizer.PUNCTUATIONS) for line in tokens]


def _measurement(pairs: list[Pair], meteor_counts: dict[Pair, list[float]]) -> Measurement:
    written = {i: [caption] for i, (caption, _) in enumerate(pairs)}
    wanted = {i: list(truth) for i, (_, truth) in enumerate(pairs)}
    bleu_counts = np.array([_bleu_counts(*pair) for pair in pairs], float)
    metrics = {f"BLEU-{n}": Metric(bleu_counts, partial(_bleu, n)) for n in (1, 2, 3, 4)}
    if meteor_counts:
        metrics["METEOR"] = Metric(np.array([meteor_counts[pair] for pair in pairs]), _meteor)
    metrics["ROUGE-L"] = mean_metric(Rouge().compute_score(wanted, written)[1])
    if len(pairs) > 1 and any(text for _, truth in pairs for text in truth):
        metrics["CIDEr"] = mean_metric(Cider().compute_score(wanted, written)[1])
    return Measurement(metrics)


def mean_metric(values: Sequence[float]) -> Metric:
    return Metric(np.stack([values, np.ones(len(values))], 1), lambda sums: sums[..., 0] / sums[..., 1])


def _bleu_counts(caption: str, truth: Sequence[str]) -> list[int]:
    counts = cook_test(caption, cook_refs(truth), eff="closest")
    return [*counts["correct"], *counts["guess"], counts["testlen"], counts["reflen"]]


def _bleu(n: int, sums: np.ndarray) -> np.ndarray:
    def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
        return (above + 1e-15) / (below + 1e-9)  # pycocoevalcap's guards against zero

    brevity = np.exp(np.minimum(0, 1 - 1 / ratio(sums[..., 8], sums[..., 9])))
    return ratio(sums[..., :n], sums[..., 4 : 4 + n]).prod(-1) ** (1 / n) * brevity


def _meteor_counts(pairs: list[Pair]) -> dict[Pair, list[float]]:
    """For each tokenized pair, the 23 counts from which METEOR 1.5 computes its score."""
    distinct = list(dict.fromkeys(pairs))
    jar = Path(meteor_wrapper.__file__).with_name(meteor_wrapper.METEOR_JAR)
    arguments = ["-Xmx2G", "-XX:+UseSerialGC", "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"]
    arguments += ["-a", str(jar.parent / "data" / "paraphrase-en.gz")]  # by itself it misspells a path with a space
    lines = [" ||| ".join(t.replace("|||", "") for t in ("SCORE", *truth, caption)) for caption, truth in distinct]
    try:
        rows = [[float(count) for count in line.split()] for line in _run_java(arguments, lines)]
    except NoJava as cause:
        log.warning("%s, so METEOR is left out.", cause)
        return {}
    for row in rows:
        # In a corpus, a caption that matches its reference whole and in order adds no fragment.
        if row[20] == 1 and row[21:] == row[:2]:
            row[20] = 0
    return dict(zip(distinct, rows, strict=True))


def _meteor(sums: np.ndarray) -> np.ndarray:
    """METEOR 1.5 with its English parameters.

    The counts come in (caption, reference) pairs: words; function words; for each of four matchers, matched content
    words and matched function words. Then come the chunks, and the pair of all matched words.
    """
    alpha, beta, gamma, delta, matchers = 0.85, 0.2, 0.6, 0.75, np.array([1.0, 0.6, 0.8, 0.6])
    lengths = delta * (sums[..., :2] - sums[..., 2:4]) + (1 - delta) * sums[..., 2:4]
    matches = sums[..., 4:20].reshape(*sums.shape[:-1], 4, 2, 2)
    matched = np.einsum("...mks,m,k->...s", matches, matchers, [delta, 1 - delta])
    with np.errstate(divide="ignore", invalid="ignore"):
        precision, recall = np.moveaxis(matched / lengths, -1, 0)
        fragmentation = sums[..., 20] / sums[..., 21:].mean(-1)
        return np.nan_to_num((1 - gamma * fragmentation**beta) / ((1 - alpha) / precision + alpha / recall))


def _run_java(arguments: list[str], lines: Sequence[str]) -> list[str]:
    """One line of output for each of input.

    pycocoevalcap's wrappers write into the installed package, follow the user's locale, and wait for ever if Java dies.
    """
    if (java := shutil.which("java")) is None:
        raise NoJava("Java is not installed")
    text = "".join(f"{line}\n" for line in lines).encode("utf-8", "replace")
    try:
        done = subprocess.run([java, *_JAVA_SETTINGS, *arguments], input=text, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        said = (getattr(error, "stderr", None) or b"").decode("utf-8", "replace").strip().partition("\n")[0]
        raise NoJava(f"Java failed ({said or type(error).__name__})") from error
    output = done.stdout.decode("utf-8", "replace").split("\n")[:-1]
    if len(output) != len(lines):
        raise NoJava(f"Java gave {len(output):,} lines for {len(lines):,}")
    return output
