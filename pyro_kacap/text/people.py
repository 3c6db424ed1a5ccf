"""Words that put a person in a race or an ethnic group. A picture does not show that, so a model must not guess it."""

from collections.abc import Iterator, Sequence

from pyro_kacap.text.english import word_set

# These say so whatever follows. "African elephant" is lost with them, which is only to say less.
_ALWAYS = word_set(
    """african asian caucasian hispanic latino latina oriental aboriginal aborigine indigenous biracial multiracial
    interracial ethnic ethnicity skinned negro gypsy eskimo jewish africans asians caucasians hispanics latinos
    aborigines gypsies jew jews"""
)
# These say so of a person, and are harmless before "dog", "flag" or "lantern".
_COLOURS = word_set("black white brown colored coloured dark")
_PEOPLES = word_set(
    """american arab arabic australian brazilian british chinese eastern egyptian english ethiopian european filipino
    french german greek hawaiian indian indonesian iranian irish italian japanese kenyan korean latin maasai
    mexican mongolian native nepalese nigerian pakistani persian peruvian polynesian russian scottish spanish
    tahitian thai tibetan tribal turkish vietnamese"""
)
_PERSONS = word_set(
    """man men woman women person persons people boy boys girl girls child children kid kids baby babies toddler
    toddlers teenager teenagers teen teens lady ladies guy guys male males female females gentleman adult adults
    couple family mother father student students worker workers dancer dancers soldier soldiers tourist tourists
    villagers farmer businessman businesswoman descent heritage origin"""
)
_BETWEEN = word_set("young old elderly little teenage middle aged looking")
_TERMS = _ALWAYS | _COLOURS | _PEOPLES


def race_guesses(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Among lower-case words, with no hyphens: each such word, or else its pair with the word for a person."""
    if _TERMS.isdisjoint(words):
        return
    for place, word in enumerate(words):
        if word in _ALWAYS:
            yield (word,)
        elif word in _TERMS and (noun := next((w for w in words[place + 1 :] if w not in _BETWEEN), "")) in _PERSONS:
            yield (word, noun)
        elif word in _COLOURS and words[place + 1 : place + 2] == ["skin"]:
            yield (word, "skin")


def is_spoken_for(guess: tuple[str, ...], typed: frozenset[str], taught: frozenset[str]) -> bool:
    """Whether the user said it first. A typed "black" alone may well be meant for the dog."""
    return guess[0] in taught or typed.issuperset(guess if guess[0] in _COLOURS else guess[:1])
