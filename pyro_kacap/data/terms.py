"""A controlled list of keywords, as people keep one: in lines, in a table's column, or exported from Lightroom."""

import re
from pathlib import Path

from pyro_kacap.data.catalogues import open_catalogue
from pyro_kacap.data.columns import KEYWORD_NAMES, plain_name
from pyro_kacap.data.tables import cell_texts
from pyro_kacap.data.text import cleaned, decode, read_bytes
from pyro_kacap.errors import DataError
from pyro_kacap.text.keywords import one_line

_MOST_BYTES = 20_000_000
_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm")
_HEADERS = ("term", "terms", "preferredterm", "preflabel", *KEYWORD_NAMES, "subject", "subjects", "label", "name")
_NO_TERM = re.compile(r"\[.*\]|\{.*\}|```.*")  # Lightroom's unexported category, its synonym, and Markdown's fence
_SURE, _TITLE_ROWS = ("term", "terms", *KEYWORD_NAMES[:2]), 8  # the other headers could be terms themselves
_MARKER = re.compile(r"^([-*•]|\d{1,5}[.)])\s+")


def read_terms(path: Path) -> list[str]:
    data = read_bytes(path, _MOST_BYTES)
    if path.suffix.lower() in _TABLES or data.startswith(b"PK\x03\x04"):
        texts = _column(path)
    elif len(texts := decode(data, path).strip().split("\n")) == 1:
        texts = re.findall(r'(?:"[^"]*"|[^,;])+', texts[0])
    leaves = (_MARKER.sub("", one_line(cleaned(text))).rpartition("|")[2].strip() for text in texts)
    if not (terms := [re.sub(r'^"([^"]*)"$', r"\1", term) for term in leaves if term and not _NO_TERM.fullmatch(term)]):
        raise DataError(f"{path} has no terms; write one on each line.")
    return terms


def _column(path: Path) -> list[str]:
    rows = next(([*grid.values()] for grid in open_catalogue(path).grids if grid), [])
    for name in _HEADERS:
        for top, header in enumerate(rows[:_TITLE_ROWS]):
            names = [*map(plain_name, header)]
            if name in names and (name in _SURE or not top or sum(map(bool, names)) > 1):
                return [text for row in rows[top + 1 :] for text in cell_texts(row, names.index(name))]
    filled = [[text for i in range(len(row)) for text in cell_texts(row, i)] for row in rows]
    if len(filled) > 1 and any(len(texts) > 1 for texts in filled):
        raise DataError(f'{path} has several columns; call the one that holds the list "term".')
    return [text for texts in filled for text in texts]
