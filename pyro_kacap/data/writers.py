"""Writing captions to files. `read_captions` reads each format back unchanged."""

import codecs
import csv
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pyro_kacap.data.images import image_size
from pyro_kacap.data.tables import guarded
from pyro_kacap.data.xlsx.cells import LONGEST_CELL, escaped, workbook_text
from pyro_kacap.errors import DataError

NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Exported(NamedTuple):
    image: Path
    name: str  # the image's path from the written file
    caption: str
    keywords: str
    source: str
    added: Sequence[str] = ()  # its cells in further columns, such as those that a person added to an earlier export


COLUMNS = ("image", "caption", "keywords", "source")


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
