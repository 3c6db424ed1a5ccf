"""Writing captions to files. `read_captions` reads each format back unchanged."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

from pyro_kacap.data.images import image_size

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


class Exported(NamedTuple):
    image: Path
    name: str  # the image's path from the written file
    caption: str
    keywords: str
    source: str


def write_csv(file: TextIO, rows: Iterable[Exported]) -> None:
    table = csv.writer(file)
    table.writerow(["image", "caption", "keywords", "source"])
    # A leading apostrophe keeps a spreadsheet from running the cell as a formula.
    table.writerows(["'" + cell if _FORMULA.match(cell) else cell for cell in row[1:]] for row in rows)


def write_hugging_face(file: TextIO, rows: Iterable[Exported]) -> None:
    for row in rows:
        line = {"file_name": row.name, "text": row.caption, "keywords": row.keywords, "source": row.source}
        file.write(json.dumps(line) + "\n")


def write_coco(file: TextIO, rows: Iterable[Exported]) -> None:
    images, annotations = [], []
    for number, row in enumerate(rows, 1):
        width, height = image_size(row.image)
        images.append({"id": number, "file_name": row.name, "width": width, "height": height})
        annotations.append(
            {"id": number, "image_id": number, "caption": row.caption, "keywords": row.keywords, "source": row.source}
        )
    # In ASCII, because pycocotools opens the file in the system's own encoding.
    about = {"description": "Captions exported by kacap"}
    json.dump({"info": about, "licenses": [], "images": images, "annotations": annotations}, file)


class TableFormat(NamedTuple):
    default_name: str
    encoding: str
    write: Callable[[TextIO, Iterable[Exported]], None]


TABLE_FORMATS = {
    "csv": TableFormat("captions.csv", "utf-8-sig", write_csv),  # Excel needs the mark to recognise UTF-8
    "hf": TableFormat("metadata.jsonl", "utf-8", write_hugging_face),
    "coco": TableFormat("captions.json", "utf-8", write_coco),
}


@contextmanager
def replacing(
    path: Path, encoding: str = "utf-8", before_rename: Callable[[Path], object] = lambda finished: None
) -> Iterator[TextIO]:
    """A file that takes the place of ``path`` once it is whole, so that a kill or a full disk loses nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".kacap-{os.getpid()}-{id(path)}.partial")  # hidden, so no reader takes it for data
    try:
        with unfinished.open("w", encoding=encoding, errors="replace", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        before_rename(unfinished)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
