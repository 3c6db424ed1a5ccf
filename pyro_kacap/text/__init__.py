"""Words, keywords and the vocabulary. Nothing here imports torch."""

from pyro_kacap.text.keywords import join_keywords, parse_keywords
from pyro_kacap.text.tokens import MAX_CAPTION_CHARACTERS, MAX_CAPTION_TOKENS
from pyro_kacap.text.vocabulary import Vocabulary

__all__ = ["MAX_CAPTION_CHARACTERS", "MAX_CAPTION_TOKENS", "Vocabulary", "join_keywords", "parse_keywords"]
