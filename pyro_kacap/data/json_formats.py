"""JSON and JSON Lines: COCO, Karpathy, Hugging Face, conversations, Label Studio, lists and maps."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import jsonc

from pyro_kacap.data.columns import (
    CAPTION_NAMES,
    IMAGE_NAMES,
    KEYWORD_NAMES,
    REJECTED_NAMES,
    SAMPLE_ROWS,
    Items,
    choose_columns,
    plain_name,
)
from pyro_kacap.data.discovery import names_image
from pyro_kacap.data.records import BadRow, Chosen, Row, normal_split, quoted
from pyro_kacap.data.text import decode, read_bytes
from pyro_kacap.errors import DataError
from pyro_kacap.text.keywords import join_keywords

MAX_SIDECAR_BYTES = 20_000_000
Entry = tuple[str, dict[str, Any]]  # the place in the file, and the object there

# Numbers stay text, so that the ids 7 and "7" are one; NaN is how pandas writes an empty cell.
_AS_TEXT: dict[str, Any] = {"parse_int": str, "parse_float": str, "parse_constant": lambda _: None, "strict": False}
_DECODER = json.JSONDecoder(**_AS_TEXT)


def json_rows(path: Path, text: str, chosen: Chosen) -> Iterator[Row | BadRow]:
    entries = [e if isinstance(e, BadRow) else (e[0], _flattened(e[1])) for e in json_entries(path, text)]
    objects = [entry[1] for entry in entries if not isinstance(entry, BadRow)]
    if not objects:
        yield from (entry for entry in entries if isinstance(entry, BadRow))
        return

    spellings: dict[str, list[str]] = {}  # "Caption" in one object and "caption" in the next are one column
    for key in dict.fromkeys(key for item in objects for key in item):
        spellings.setdefault(key.strip().casefold(), []).append(key)
    keys = list(spellings.values())

    def texts(item: dict[str, Any], column: int) -> list[str]:
        found = [text for key in keys[column] for text in _texts(item.get(key))]
        return Items(found) if any(isinstance(item.get(key), list) for key in keys[column]) else found

    sample = [[" ".join(texts(item, i)) for i in range(len(keys))] for item in objects[:SAMPLE_ROWS]]
    columns = choose_columns(path, [key[0] for key in keys], sample, chosen)
    for entry in entries:
        if isinstance(entry, BadRow):
            yield entry
            continue
        place, item = entry
        image_id = next((text for key in ("image_id", "cocoid", "imgid") for text in _texts(item.get(key))), "")
        row = columns.row(place, partial(texts, item), image_id)
        folder = item.get("filepath")  # Karpathy's name for the image's subfolder
        in_folder = row.image and isinstance(folder, str) and folder not in ("", row.image) and not names_image(folder)
        yield row._replace(image=f"{folder}/{row.image}") if in_folder else row


def sidecar_texts(path: Path) -> tuple[list[str], str]:
    """The captions and the keywords in one image's own JSON file. One of any other kind, such as outlines, has none."""
    values = _sidecar_values(path)
    captions = next(filter(None, (_texts(values.get(name)) for name in CAPTION_NAMES)), [])
    keywords = next((values[name] for name in KEYWORD_NAMES if _texts(values.get(name))), "")
    return captions, join_keywords(_texts(keywords)) if isinstance(keywords, list) else ", ".join(_texts(keywords))


def sidecar_title(path: Path) -> str:
    """In Google Takeout's, the image's name. Empty if it cannot be read."""
    with suppress(DataError):
        return " ".join(_texts(_sidecar_values(path).get("title")))
    return ""


def _sidecar_values(path: Path) -> dict[str, Any]:
    text = decode(read_bytes(path, MAX_SIDECAR_BYTES), path)
    try:
        document = _parse(text) if text.strip() else None
    except (json.JSONDecodeError, RecursionError):
        raise DataError(f"{path} is not valid JSON; correct it.") from None
    item = document[0] if isinstance(document, list) and len(document) == 1 else document  # as ExifTool writes it
    return {plain_name(key): value for key, value in item.items()} if isinstance(item, dict) else {}


def _flattened(item: dict[str, Any]) -> dict[str, Any]:
    """With other programs' nested captions as a column, and their flags as text."""
    if turns := _objects(item.get("conversations") or item.get("messages")):
        contents = [(str(t.get("from") or t.get("role")).lower(), t.get("value", t.get("content"))) for t in turns]
        answers = [content for speaker, content in contents if speaker in ("gpt", "assistant", "model")]
        images = [part["image"] for _, content in contents for part in _objects(content) if "image" in part]
        # Later answers are to further questions.
        return (
            item
            | {"caption": " ".join(_texts(answers[0])) if answers else ""}
            | ({"image": images[0]} if images else {})
        )
    if isinstance(task := item.get("data"), dict) and isinstance(item.get("annotations"), list):
        # Label Studio's. Its predictions are a model's, and are not read.
        kept = (each for each in _objects(item["annotations"]) if not each.get("was_cancelled"))
        areas = (area for each in kept for area in _objects(each.get("result")) if area.get("type") == "textarea")
        image = next((value for value in task.values() if isinstance(value, str) and names_image(value)), "")
        return {"image": image, "caption": [text for area in areas for text in _texts(area.get("value"))]}
    flags = {key: "true" for key, value in item.items() if value is True and plain_name(key) in REJECTED_NAMES}
    return item | flags if flags else item


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _texts(value: Any, depth: int = 0) -> list[str]:
    """The strings in a value: itself, a list's items, or the text of an object such as Karpathy's sentence."""
    if isinstance(value, str):
        text = value.strip()
        return [text.replace("\r\n", "\n")] if text else []
    if isinstance(value, list) and depth < 2:
        return [text for item in value for text in _texts(item, depth + 1)]
    if isinstance(value, dict) and depth < 2:
        for key in (*CAPTION_NAMES, "path"):
            if key in value:
                return _texts(value[key], depth + 1)
        if "tokens" in value:
            return _texts(" ".join(_texts(value["tokens"], 1)))
    return []


def json_entries(path: Path, text: str) -> Iterator[Entry | BadRow]:
    try:
        return _document_entries(_parse(text))
    except RecursionError:
        raise DataError(f"{path} is nested too deeply to be a caption file; give a list of objects.") from None
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" or path.suffix.lower() in (".jsonl", ".ndjson"):
            return _line_entries(text)
        # With the text, since a line that jsonc removes is not counted.
        near = quoted(error.doc[max(0, error.pos - 30) : error.pos + 30])
        place = f"line {error.lineno}, column {error.colno}, near {near}"
        raise DataError(f"{path}, {place}: the JSON is not valid ({error.msg}); correct it there.") from None


def _parse(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and text.startswith("{", error.pos):  # JSON Lines
            raise
        # Comments and trailing commas: jsonc is 14 times slower, so only a file that has them pays for it.
        return jsonc.loads(re.sub(r"(?m)^(#|```|[ \t]*//).*", "", text), **_AS_TEXT)


def _line_entries(text: str) -> Iterator[Entry | BadRow]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.startswith(("//", "#", "```")):
            try:
                yield _entry(f"line {number}", _parse(line.strip().removesuffix(",")))
            except (json.JSONDecodeError, RecursionError):
                yield BadRow(f"line {number}", "it is not valid JSON; write one whole object on each line")


def _entry(place: str, item: Any) -> Entry | BadRow:
    if isinstance(item, dict):
        return place, item
    return BadRow(place, 'it is not an object; write {"image": ..., "caption": ...}')


def _document_entries(document: Any) -> Iterator[Entry | BadRow]:
    if not isinstance(document, dict):
        yield from _numbered("entry", document if isinstance(document, list) else [document])
        return
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    tables = {key: value for key, value in lists.items() if any(isinstance(item, dict) for item in value)}
    image_keys = {key for key in document if plain_name(key) in IMAGE_NAMES}
    if "images" in tables and isinstance(document.get("annotations"), list):
        yield from _coco_entries(document["images"], document["annotations"])
    elif any(map(names_image, document)) or not (tables or image_keys):
        for number, (name, value) in enumerate(document.items(), 1):
            yield f"entry {number}", {"image": name, **(value if isinstance(value, dict) else {"caption": value})}
    elif not tables or any(names_image(str(document[key])) for key in image_keys - lists.keys()):
        yield "line 1", document  # JSON Lines of one line
    elif all(map(normal_split, tables)):
        for split, items in tables.items():
            with_split = [{"split": split, **item} if isinstance(item, dict) else item for item in items]
            yield from _numbered(f"{split} entry", with_split)
    else:
        yield from _numbered("entry", tables.get("images") or max(tables.values(), key=len))


def _numbered(noun: str, items: list[Any]) -> Iterator[Entry | BadRow]:
    """Large JSON files are one long line, so a place in them is a count."""
    return (_entry(f"{noun} {number}", item) for number, item in enumerate(items, 1))


def _coco_entries(images: list[Any], annotations: list[Any]) -> Iterator[Entry | BadRow]:
    by_id = {str(image.get("id")): image for image in images if isinstance(image, dict)}
    for number, annotation in enumerate(annotations, 1):
        place = f"annotation {number}"
        if not isinstance(annotation, dict):
            yield _entry(place, annotation)
        elif (image_id := str(annotation.get("image_id"))) in by_id:
            yield place, {"caption": None, **by_id[image_id], **annotation}
        else:
            yield BadRow(place, f'no image has the id {quoted(image_id)}; add it under "images"')
