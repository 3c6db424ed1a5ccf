"""A teacher's captions of the training images, to learn beside people's (Kim and Rush, 2016).

People describe one image in many ways. Slots that are filled at the same time cannot agree on one of them, so a
parallel decoder blends them. A teacher has already chosen.
"""

from pyro_kacap.decoding import Draws, Meanings, Request, complete
from pyro_kacap.learning.corpus import Corpus
from pyro_kacap.learning.examples import Example
from pyro_kacap.posterior import Posterior
from pyro_kacap.progress import Bar
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.tokens import tokenize

_CHUNK = 256


def teacher_examples(
    teacher: Posterior, meanings: Meanings, corpus: Corpus, vocabulary: Vocabulary, progress: bool
) -> list[Example]:
    """One for each of the corpus's captions, so that teacher and people weigh the same."""
    images, draws, written = sorted({sentence.image for sentence in corpus.training}), Draws(teacher), {}
    with Bar("Captioning with the teacher", len(images), progress) as bar:
        for start in range(0, len(images), _CHUNK):
            chunk = images[start : start + _CHUNK]
            found = complete(teacher, meanings, list(map(Request, corpus.features[chunk])), draws=draws)
            for image, (best, *_) in zip(chunk, found, strict=True):
                words = tuple(map(vocabulary.id, tokenize(best.text)))
                written[image] = Example(image, words, weights=(1.0,) * (len(words) + 1))
            bar.update(len(chunk))
    return [written[sentence.image] for sentence in corpus.training]
