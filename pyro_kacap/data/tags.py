"""Telling a list of tags from a caption, and taking apart a text that holds several."""

import re
from statistics import median

TAG_WORDS = 3  # the length of an ordinary tag, at most
_ENDS = (".", "!", "?", "。", '."', ".”", ".)")
_ARTICLE = re.compile(r"(an?|the|this|there|two|three|some) ", re.IGNORECASE)
# "A dog, wet, happy", "Two children, laughing" or "Axial CT, no contrast". A list has a capital on all parts or none.
_SENTENCE = re.compile(
    r"(an?|An?|[Tt]he|One|Two|Three|Four|Five|Six|Some|Several|Many) \w[^,;\n]*(, [^,;\n]+){1,2}"
    r"|[A-Z][^ ,;\n]* [^,;\n]+, [a-z][^,;\n]*"
)
_QUOTED = re.compile(r'(?<![^\s,;|])("[^"\n,;，；、]*[,;，；、][^"\n]*")')  # one keyword, as in "Rivera, Ana"
_LINKS = r"(and|en|und|et|&|with|in|at|on|near|by|from|to|during|outside|behind|before|after)"
_DATE = re.compile(r"(\S+ ){0,3}[\d./-]*\b(1[5-9]|20)\d\d(s|\?|[-–/][\d-]+)?\.?")
_NAME_AFTER_LINK = re.compile(rf"(?<![Bb]lack) {_LINKS} (the |his |her |their )?(?P<next>\w)")


def is_tag_list(text: str, fewest: int = 2) -> bool:
    """Tags are short phrases between commas. In doubt, say yes: tags learned as a caption spoil the model."""
    return _is_underscored(text) or (_has_short_parts(text, fewest) and not _SENTENCE.fullmatch(text))


def _has_short_parts(text: str, fewest: int) -> bool:
    lengths = [len(part.split()) for part in re.split(r"[,;|\n]", _QUOTED.sub("name", text)) if part.strip()]
    if len(lengths) < fewest or _is_album_caption(text):
        return False
    short = sum(length <= TAG_WORDS for length in lengths) / len(lengths)
    if text.endswith(_ENDS):
        return len(lengths) > 2 and short == 1 and median(lengths) <= 2
    return short >= 0.75 or (short >= 0.5 and max(lengths) <= TAG_WORDS + 2)


def _is_album_caption(text: str) -> bool:
    """Who or what, where and when: "Anna, Piet and Marie, Zwolle" or "Harbour at dusk, fishing boats, c. 1920"."""
    if not text[:1].isupper() or text.count(",") > 7 or re.search(r"[;|\n_]", text):
        return False
    parts = [" ".join(part.split()) for part in text.split(",") if part.strip()]
    links = [found["next"] for part in parts for found in _NAME_AFTER_LINK.finditer(part)]
    plain = [
        part for part in parts if part[0].islower() and not (_DATE.fullmatch(part) or re.match(f"{_LINKS} ", part))
    ]
    if any(map(str.isupper, links)) and 3 * len(plain) <= len(parts):
        return True
    if not plain:
        return any(map(_DATE.fullmatch, parts[1:]))
    return bool(_DATE.fullmatch(parts[-1]) and links and len(parts) <= 5)


def could_be_tags(text: str) -> bool:
    """Where tags are expected, a single one counts too."""
    return (
        _is_underscored(text)
        or _has_short_parts(text, 2)
        or (len(text.split()) <= TAG_WORDS and not text.endswith("."))
    )


def as_keywords(text: str) -> str:
    """Taggers join a tag's words with underscores, and trainers escape its brackets."""
    text = ", ".join(text.split()) if _is_underscored(text) else between_commas(text)
    spaced = _outside_quotes(r"(?<=\w\w)_(?=[\w(\\])|(?<=\w)_(?=\w\w)", " ", text)
    return _outside_quotes(r"\\([()])", r"\1", spaced)


def between_commas(keywords: str) -> str:
    """Catalogues part their values with one bar or two."""
    return _outside_quotes(r",? ?[|\n][\s|]*", ", ", keywords)


def subject_terms(keywords: str) -> str:
    """No sentence could hold a heading's subdivisions, "Gardens--France", or its qualifier, "cranes (birds)"."""
    return _outside_quotes(r" ?-- ?", ", ", re.sub(r"(?<=\w) \([^()]*\)", "", keywords))


def _outside_quotes(pattern: str, replacement: str, text: str) -> str:
    pieces = _QUOTED.split(text)
    return "".join(piece if i % 2 else re.sub(pattern, replacement, piece) for i, piece in enumerate(pieces))


def captions_and_tags(text: str) -> tuple[list[str], str]:
    """Each line that is a whole sentence is a caption. A sentence that runs on over several lines is one."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    opens = (not could_be_tags(line) and (line[0].isupper() or _ARTICLE.match(line)) for line in lines)
    if is_tag_list(text) and not any(opens) and not any(map(_is_sentence, lines)) and len(_parts(lines[0])) == 1:
        return [], as_keywords(text)
    captions, tags, is_open = list[str](), [], False
    pieces = [piece for line in lines for piece in _parts(line)]
    stops = any(map(_is_sentence, pieces))
    for piece, following in zip(pieces, [*pieces[1:], ""], strict=False):
        runs_on = following[:1].islower() and not piece.endswith(_ENDS) and not is_tag_list(following)
        if is_open and (not is_tag_list(piece) or piece.endswith(_ENDS)):
            captions[-1] += f"\n{piece}"
        elif is_tag_list(piece) and not (runs_on and piece[0].isupper()):
            tags.append(as_keywords(piece))
        else:
            captions.append(piece)
        # Without full stops, only an article or a capital shows where the next caption begins.
        begins = not stops and (following[:1].isupper() or _ARTICLE.match(following)) and _ARTICLE.match(pieces[0])
        is_open = bool(captions) and captions[-1].endswith(piece) and not piece.endswith(_ENDS) and not begins
    return captions, ", ".join(tags)


def _parts(line: str) -> list[str]:
    """Tags may stand on the same line as a sentence, before it or after."""
    sentences = re.split(r"(?<=[.!?]) +", line)
    for at, tags in ((-1, sentences[-1]), (1, sentences[0])):
        if len(sentences) > 1 and not tags[0].isupper() and is_tag_list(tags, fewest=3):
            first = " ".join(sentences[:at])
            return [first.rstrip(".") if at == 1 else first, " ".join(sentences[at:])]
    return [line]


def _is_sentence(line: str) -> bool:
    return line.endswith(_ENDS) and not is_tag_list(line)


def _is_underscored(text: str) -> bool:
    """With spaces alone between the tags."""
    words = text.split()
    joined = sum("_" in word for word in words)
    return (
        joined > 1
        and 4 * joined >= len(words)
        and not (re.search("[,;|]", text) or text.endswith(_ENDS) or _ARTICLE.match(text))
    )
