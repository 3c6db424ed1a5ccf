"""How a search or a replacement reads a caption."""

import unicodedata

import regex


def search_terms(query: str) -> set[str]:
    """Its words, and its phrases between double quotes."""
    terms = regex.findall(r'"[^"]+"|[^\s,;"]+', folded(query))
    return {" ".join(term.strip("\"'.").split()) for term in terms} - {""}


def folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    plain = regex.sub(r"(?<=\p{Latin})\p{Mn}+", "", unicodedata.normalize("NFKD", text.casefold()))
    return regex.sub("[“”„«»]", '"', regex.sub("[‘’]", "'", plain))


def replaced(caption: str, find: str, replacement: str, whole_words: bool, match_case: bool) -> str:
    """Both are plain text. Unless the case must match, a capital that opens a sentence stays."""
    pattern = regex.escape(unicodedata.normalize("NFC", find))
    if whole_words:
        pattern = rf"(?<!\w(?=\w)){pattern}(?!(?<=\w)\w)"

    def new(found: regex.Match) -> str:
        opens = regex.search(r"(^|[.!?]\s+)$", found.string[: found.start()])
        keeps_capital = opens and not match_case and found[0][0].isupper() and replacement.islower()
        return replacement[0].upper() + replacement[1:] if keeps_capital else replacement

    text, count = regex.subn(pattern, new, unicodedata.normalize("NFC", caption), flags=0 if match_case else regex.I)
    if not count:
        return caption
    return text if replacement else regex.sub(r" +(?=[ .,;:])", "", text).strip()
