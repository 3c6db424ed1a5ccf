"""Taking what a person deleted or replaced out of every version's lessons and words, and out of the kept captions.

``sweep`` compares the versions with the present feedback. It needs no record of what was deleted, so it can be run at
any time, and again after a kill. It edits ``model.json`` alone, and so loads no model.
"""

import json
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pyro_kacap.errors import ModelError
from pyro_kacap.feedback import IDENTITY_LENGTH
from pyro_kacap.learning import descriptions
from pyro_kacap.learning.descriptions import DESCRIPTION, ERASED
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import MAX_CAPTION_TOKENS, is_word, join_tokens, token_key, token_keys, tokenize
from pyro_kacap.workspace.results import FeedbackItem

Description = dict[str, Any]

_LEARNED = "SELECT feedback, revision FROM learned WHERE version = ?"
_OUTDATED = """SELECT DISTINCT version FROM learned WHERE NOT EXISTS (
    SELECT 1 FROM feedback WHERE feedback.id = learned.feedback AND feedback.revision = learned.revision
)"""


class _Item(NamedTuple):
    id: int
    revision: int
    caption: str | None  # as a lesson has it
    keywords: frozenset[str]  # the keys of their words
    is_sentence: bool


class _Foreign(NamedTuple):
    """What a version has from a fit or from other people. No feedback here accounts for it."""

    captions: dict[str, frozenset[str]]  # by field
    words: frozenset[str]


@dataclass
class _Erasure:
    """What is to go, and what is left then."""

    captions: set[str] = field(default_factory=set)
    weak_labels: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    descriptions: dict[int, Description] = field(default_factory=dict)
    details: dict[int, str] = field(default_factory=dict)

    def found_in(self, text: str) -> bool:
        spaced = _spaced(text)
        return not self.words.isdisjoint(spaced.split()) or any(_spaced(old) in spaced for old in self.captions)


@contextmanager
def watching(db: sqlite3.Connection, on_change: Callable[[], object]) -> Iterator[None]:
    """For a transaction, whoever deletes or revises feedback in it. Keywords that go leave the files' requests too."""
    removed: list[tuple[str, set[str]]] = []

    def note(digest: str, before: str, after: str) -> None:
        if gone := {*map(str.lower, json.loads(before))} - {*map(str.lower, json.loads(after))}:
            removed.append((digest, gone))
        on_change()

    db.create_function("note", 3, note)
    for name, event, after in (("deleted", "DELETE", "'[]'"), ("revised", "UPDATE OF revision", "new.keywords")):
        db.execute(
            f"""CREATE TEMP TRIGGER {name} AFTER {event} ON main.feedback
                BEGIN SELECT note(old.digest, old.keywords, {after}); END"""
        )
    yield
    for digest, keywords in removed:
        _forget_keywords(db, digest, keywords)


def is_due(db: sqlite3.Connection, models: Path) -> bool:
    erasure = _erasure(db, models)
    return bool(erasure.descriptions or erasure.details)


def sweep(db: sqlite3.Connection, models: Path) -> None:
    """In a writing transaction, which keeps other sweeps out. A kill leaves what shows that the rest is still to do."""
    erasure = _erasure(db, models)
    if _drop_kept_captions(db, erasure):
        db.commit()
        db.execute("BEGIN IMMEDIATE")
        erasure = _erasure(db, models)
    for number, description in erasure.descriptions.items():
        with suppress(FileNotFoundError):  # it was pruned meanwhile
            _rewrite(models / str(number) / DESCRIPTION, description)
    db.executemany("UPDATE versions SET details = ? WHERE number = ?", [(d, n) for n, d in erasure.details.items()])


def take_back(db: sqlite3.Connection, models: Path, digest: str, item: FeedbackItem, revision: int) -> None:
    """After an undo, the item says again what it did at ``revision``. The versions that learned that get it back.

    One that has also lost a word of its vocabulary, or a label that it wrote itself, must learn the item again.
    """
    query = "SELECT version FROM learned WHERE feedback = ? AND revision = ?"
    for (number,) in db.execute(query, (item.id, revision)).fetchall():
        if description := _read(models / str(number)):
            if not _put_back(description, digest[:IDENTITY_LENGTH], item):
                continue
            _rewrite(models / str(number) / DESCRIPTION, description)
        moved = "UPDATE learned SET revision = ? WHERE version = ? AND feedback = ? AND revision = ?"
        db.execute(moved, (item.revision, number, item.id, revision))


def _put_back(description: Description, identity: str, item: FeedbackItem) -> bool:
    said = _keys([item.caption or "", *item.keywords])
    if description["decoder"] != "vlm" and ERASED in description["words"] and not said <= _word_keys(description):
        return False
    found = False
    for lesson in description.get("fields", ()):
        for row in (row for row, own in enumerate(lesson.get("identities", ())) if own == identity):
            typed, found = lesson.get("typed", [False] * (row + 1))[row], True
            if lesson["captions"][row] == ERASED and lesson["weak"][row] and not typed:
                return False
            text = ", ".join(item.keywords) if typed else _as_taught(item.caption or "")
            lesson["captions"][row] = text if lesson["captions"][row] == ERASED else lesson["captions"][row]
    return found


def _forget_keywords(db: sqlite3.Connection, digest: str, gone: set[str]) -> None:
    for path, request in db.execute("SELECT path, request FROM files WHERE digest = ?", (digest,)).fetchall():
        keywords, *options = json.loads(request)
        left = [keyword for keyword in keywords if keyword.lower() not in gone]
        db.execute("UPDATE files SET request = ? WHERE path = ?", (json.dumps([left, *options]), path))
    query = "SELECT rowid, result FROM captions WHERE version IN (SELECT number FROM versions) AND digest = ?"
    for row, result in db.execute(query, (digest,)).fetchall():
        if not gone.isdisjoint(map(str.lower, json.loads(result)["keywords"])):
            db.execute("DELETE FROM captions WHERE rowid = ?", (row,))


def _drop_kept_captions(db: sqlite3.Connection, erasure: _Erasure) -> bool:
    """Those that recite it. The others stay, since a large folder takes hours to caption again."""
    query = "SELECT rowid, result FROM captions WHERE version IN (SELECT version FROM learned)"
    recited = []
    for row, result in db.execute(query) if erasure.descriptions else ():
        caption = json.loads(result)
        texts = caption["text"], *caption["alternatives"]
        if any(text in erasure.weak_labels or erasure.found_in(text) for text in texts):
            recited.append((row,))
    db.executemany("DELETE FROM captions WHERE rowid = ?", recited)
    return bool(recited)


def _erasure(db: sqlite3.Connection, models: Path) -> _Erasure:
    erasure, outdated = _Erasure(), {version for (version,) in db.execute(_OUTDATED)}
    if not outdated:
        return erasure
    items, used = _present_feedback(db)
    foreign: dict[int, _Foreign | None] = {}
    taught: set[str] = set()  # the words that updates have added so far
    for version in db.execute("SELECT * FROM versions ORDER BY number").fetchall():
        number, details = version["number"], json.loads(version["details"])
        description, changed = _read(models / str(number)), False
        if version["fitted"] == number:
            if description and version["parent"] is not None and description["decoder"] == "vlm":
                changed = _erase_words(description, taught - used, erasure)  # such a fit keeps its parent's words
            foreign[number] = _foreign_in(description) if description else None
        else:
            foreign[number] = theirs = _inherited(db, foreign, version, details)
            kept = used | theirs.words if theirs else used
            if new_words := details.get("report", {}).get("new_words"):
                taught.update(map(token_key, new_words))
                if _keep_new_words(details["report"], kept):
                    erasure.details[number] = json.dumps(details)
            if description and theirs:
                changed = _erase_words(description, _word_keys(description) - kept, erasure)
                changed |= _keep_new_words(description["about"].get("update") or {}, kept)
                learned = {*map(tuple, db.execute(_LEARNED, (number,)))} if number in outdated else None
                changed |= _erase_captions(description, theirs, items, learned, erasure)
        if description and changed:
            erasure.descriptions[number] = description
    return erasure


def _present_feedback(db: sqlite3.Connection) -> tuple[dict[str, _Item], frozenset[str]]:
    """Each item by its image's identity, and the keys of all their words."""
    items, used = {}, set[str]()
    for row in db.execute("SELECT * FROM feedback"):
        keywords, caption = _keys(json.loads(row["keywords"])), row["caption"] and _as_taught(row["caption"])
        sentence = row["digest"].startswith("sentence-")
        identity = row["digest"] if sentence else row["digest"][:IDENTITY_LENGTH]
        items[identity] = _Item(row["id"], row["revision"], caption, keywords, sentence)
        used.update(keywords, token_keys(row["caption"] or ""))
    return items, frozenset(used)


def _foreign_in(description: Description) -> _Foreign:
    captions = {each["name"]: _forms(each.get("captions", ())) for each in description.get("fields", ())}
    return _Foreign(captions, _word_keys(description))


def _inherited(
    db: sqlite3.Connection, foreign: dict[int, _Foreign | None], version: sqlite3.Row, details: dict[str, Any]
) -> _Foreign | None:
    """None if its fitted version cannot be read. A rebuild has the fields of the version that it replaced."""
    if (before := foreign.get(version["previous" if version["kind"] == "rebuild" else "parent"])) is None:
        return None
    captions, words, name = dict(before.captions), before.words, details.get("name", "")
    match details.get("change"):
        case "import":
            imported = _field_description(db, details["file"])
            captions[name], words = _forms(imported.get("captions", ())), words | _word_keys(imported)
        case "rename":
            captions[details["to"]] = captions.pop(name, frozenset())
        case "drop":
            captions.pop(name, None)
    return _Foreign(captions, words)


def _field_description(db: sqlite3.Connection, digest: str) -> Description:
    (row,) = db.execute("SELECT rowid FROM field_files WHERE digest = ?", (digest,)).fetchone()
    with db.blobopen("field_files", "data", row, readonly=True) as file, suppress(ValueError, KeyError, TypeError):
        header = file.read(min(len(file), int.from_bytes(file.read(8), "little")))
        return json.loads(json.loads(header)["__metadata__"]["description"])
    return {}


def _erase_words(description: Description, keys: Set[str], erasure: _Erasure) -> bool:
    gone = {word for word in description.get("words", ()) if word != ERASED and token_key(word) in keys}
    if gone:
        description["words"] = [ERASED if word in gone else word for word in description["words"]]
        erasure.words.update(token_key(word).lower() for word in gone if is_content_word(word))
    return bool(gone)


def _keep_new_words(report: dict[str, Any], kept: frozenset[str]) -> bool:
    before = report.get("new_words", [])
    report["new_words"] = [word for word in before if token_key(word) in kept]
    return report["new_words"] != before


def _erase_captions(
    description: Description, theirs: _Foreign, items: dict[str, _Item], learned: set[Any] | None, erasure: _Erasure
) -> bool:
    """``learned`` has the version's items and revisions, unless they are all still there."""
    lessons = [lesson for lesson in description.get("fields", ()) if lesson.get("captions")]
    named = {identity for lesson in lessons for identity in lesson.get("identities", ())}
    # Sentences, and the images of an older model, are known by their text alone.
    others = [item for identity, item in items.items() if identity not in named]
    captions, sentences = {item.caption for item in others}, {item.caption for item in others if item.is_sentence}
    completed = [item.keywords for item in others if not item.caption and _has(learned, item)]
    borrowable, changed = {item.caption for item in items.values()}, False

    def stands(text: str, weak: bool, item: _Item | None) -> bool:
        if not weak:
            return text == item.caption if item else text in captions
        if learned is None:
            return True
        keys = set(token_keys(text))
        backed = _has(learned, item) if item else text in borrowable or any(each <= keys for each in completed)
        return backed and (text in borrowable or not erasure.found_in(text))

    for weak in (False, True):  # a weak label may have borrowed from a caption that goes
        for lesson in lessons:
            texts, imported = lesson["captions"], theirs.captions.get(lesson["name"], frozenset())
            identities = lesson.get("identities", [ERASED] * len(texts))
            for row, (text, identity) in enumerate(zip(texts, identities, strict=True)):
                ours = lesson["weak"][row] == weak and text != ERASED and text not in imported
                if ours and not stands(text, weak, items.get(identity)):
                    texts[row], changed = ERASED, True
                    if text not in borrowable:
                        (erasure.weak_labels if weak else erasure.captions).add(text)
            lesson["sentences"] = min(lesson["sentences"], sum(t in sentences or t in imported for t in texts))
    return changed


def _has(learned: set[Any] | None, item: _Item) -> bool:
    return learned is None or (item.id, item.revision) in learned


def _read(folder: Path) -> Description | None:
    """None for a version that was pruned, or that nothing can read."""
    with suppress(FileNotFoundError, ModelError, ValueError):
        if isinstance(found := descriptions.read(folder), dict) and {"about", "decoder"} <= found.keys():
            return found
    return None


def _rewrite(file: Path, description: Description) -> None:
    new = file.parent.with_name(f".erasing-{file.parent.name}")  # outside the folder, which people copy
    try:
        with new.open("wb") as out:
            shutil.copymode(file, new)
            out.write(json.dumps(description).encode())
            out.flush()
            os.fsync(out.fileno())
        new.replace(file)
    finally:
        new.unlink(missing_ok=True)


def _keys(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(key for text in texts for key in token_keys(text))


def _word_keys(description: Description) -> frozenset[str]:
    return frozenset(map(token_key, description.get("words", ())))


def _forms(captions: Iterable[str]) -> frozenset[str]:
    return frozenset(form for caption in captions for form in (caption, _as_taught(caption)))


@lru_cache(maxsize=1 << 15)
def _as_taught(caption: str) -> str:
    return join_tokens(tokenize(caption)[:MAX_CAPTION_TOKENS])


@lru_cache(maxsize=1 << 15)
def _spaced(text: str) -> str:
    """Its words in lower case, each between spaces; or its marks, if it has nothing else."""
    keys = token_keys(text)
    return f" {' '.join([*filter(is_word, keys)] or keys).lower()} "
