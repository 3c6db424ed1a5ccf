"""Writing captions to files. `read_captions` reads each format back unchanged."""

import codecs
import csv
import errno
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

from pyro_kacap.data.images import image_size
from pyro_kacap.data.xlsx.strings import LONGEST_CELL, escaped
from pyro_kacap.errors import DataError

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Exported(NamedTuple):
    image: Path
    name: str  # the image's path from the written file
    caption: str
    keywords: str
    source: str
    added: Sequence[str] = ()  # its cells in further columns, such as those that a person added to an earlier export


COLUMNS = ("image", "caption", "keywords", "source")


def guarded(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return "'" + cell if _FORMULA.match(cell) else cell


def workbook_text(cell: str) -> str:
    """A workbook's cell has a type, and needs no guard. An apostrophe that would be read as one gets a second."""
    return NOT_XML.sub(" ", guarded(cell) if cell.startswith("'") else cell)


def write_csv(file: BinaryIO, rows: Iterable[Exported], added: Sequence[str]) -> None:
    table = csv.writer(codecs.getwriter("utf-8-sig")(file, "replace"))  # Excel needs the mark to recognise UTF-8
    table.writerow([*COLUMNS, *added])
    table.writerows([*map(guarded, (row.name, row.caption, row.keywords, row.source)), *row.added] for row in rows)


def write_workbook(file: BinaryIO, rows: Iterable[Exported], added: Sequence[str]) -> None:
    from openpyxl import Workbook

    book = Workbook()
    sheet = book.worksheets[0]
    for column, name in enumerate([*COLUMNS, *added], 1):
        sheet.cell(1, column, escaped(name)).data_type = "s"
    for number, row in enumerate(rows, 2):
        texts = [*map(workbook_text, (row.name, row.caption, row.keywords, row.source)), *row.added]
        for column, text in enumerate(texts, 1):
            if len(stored := escaped(text)) > LONGEST_CELL:  # openpyxl would cut it short in silence
                raise DataError(f"{row.image} has a text of over {LONGEST_CELL:,} characters; export a CSV file.")
            if stored:
                sheet.cell(number, column, stored).data_type = "s"  # openpyxl takes "=..." for a formula
    for letter, width in zip("ABC", (30, 80, 30), strict=True):
        sheet.column_dimensions[letter].width = width
    book.save(file)


def write_hugging_face(file: BinaryIO, rows: Iterable[Exported], added: Sequence[str]) -> None:
    for row in rows:
        line = {"file_name": row.name, "text": row.caption} | _other_fields(row, added)
        file.write(json.dumps(line).encode() + b"\n")


def write_coco(file: BinaryIO, rows: Iterable[Exported], added: Sequence[str]) -> None:
    images, annotations = [], []
    for number, row in enumerate(rows, 1):
        width, height = image_size(row.image)
        images.append({"id": number, "file_name": row.name, "width": width, "height": height})
        annotations.append({"id": number, "image_id": number, "caption": row.caption, **_other_fields(row, added)})
    # In ASCII, because pycocotools opens the file in the system's own encoding.
    about = {"description": "Captions exported by kacap"}
    file.write(json.dumps({"info": about, "licenses": [], "images": images, "annotations": annotations}).encode())


def _other_fields(row: Exported, added: Sequence[str]) -> dict[str, str]:
    return {"keywords": row.keywords, "source": row.source, **dict(zip(added, row.added, strict=False))}


class TableFormat(NamedTuple):
    default_name: str
    write: Callable[[BinaryIO, Iterable[Exported], Sequence[str]], None]


TABLE_FORMATS = {
    "csv": TableFormat("captions.csv", write_csv),
    "xlsx": TableFormat("captions.xlsx", write_workbook),
    "hf": TableFormat("metadata.jsonl", write_hugging_face),
    "coco": TableFormat("captions.json", write_coco),
}


@contextmanager
def replacing(
    path: Path, encoding: str = "utf-8", before_rename: Callable[[Path], object] = lambda finished: None
) -> Iterator[TextIO]:
    """A file that takes the place of ``path`` once it is whole, so that a kill or a full disk loses nothing."""
    if path.exists() and not os.access(path, os.W_OK):  # a rename would get round that
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".kacap-{os.getpid()}-{id(path)}.partial")  # hidden, so no reader takes it for data
    try:
        with unfinished.open("w", encoding=encoding, errors="replace", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # there is no old file, or the drive has no permissions
            shutil.copymode(path, unfinished)
        before_rename(unfinished)
        unfinished.replace(path)
    except OSError as error:
        if error.filename in (None, str(unfinished)):  # as from a full disk
            error.filename = str(path)
        raise
    finally:
        unfinished.unlink(missing_ok=True)
