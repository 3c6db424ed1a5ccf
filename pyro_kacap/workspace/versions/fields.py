"""Setting, renaming, dropping and sharing fields. Each change is a version, which a rebuild makes again."""

import hashlib
import logging
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from pyro_kacap.errors import ConflictError, ImageError, WorkspaceError
from pyro_kacap.feedback import Feedback, field_name
from pyro_kacap.learning import descriptions
from pyro_kacap.text.style import Style
from pyro_kacap.workspace.results import FeedbackItem, Version, plural
from pyro_kacap.workspace.storage import feedback, names
from pyro_kacap.workspace.storage.store import Store

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner

log = logging.getLogger(__name__)


def require(store: Store, name: str | None, answered: bool = False) -> str | None:
    """The name in its one form, if the current version has that field. With ``answered``, an answer may name it."""
    if name is None:
        return None
    if (name := field_name(name)) in (known := _names(store)):
        return name
    if answered and store.reads_text(store.usable()):
        with store.reading() as db:
            if any(item.field == name for item in feedback.answers(db).values()):
                return name
    if _named(store, name):
        raise WorkspaceError(f'The field "{name}" has feedback but is not learned yet; run `kacap update`.')
    remedy = f"choose one of {', '.join(known)}" if known else "it has none until you teach one with --field"
    raise WorkspaceError(f'The current version has no field "{name}"; {remedy}.')


def unlearned(store: Store) -> dict[str, int]:
    known = {None, *_names(store)}
    return dict(Counter(item.field or "" for item in feedback.by_digest(store).values() if item.field not in known))


def rename(store: Store, old: str, new: str, merge: bool) -> Version:
    waiting = unlearned(store)
    if not merge and old != new and {old, new} <= {*waiting, *_names(store)} and {old, new} & {*waiting}:
        raise ConflictError(
            f'There is a field "{new}" already; choose another name, or give --merge to make the two one.'
        )
    if old in waiting:  # no model knows the name yet
        with store.writing() as db:
            names.rename(db, old, new)
        return store.usable()
    require(store, old)  # a mistake fails here, before the lock creates a workspace
    if old == new:
        return store.usable()
    with store.model_lock():
        model = store.load(current := store.usable(), "cpu")
        renamed, moved = model.rename_field(old, new), [(item.id, item.field) for item in _members(store, model, old)]

        def rename_feedback(db: sqlite3.Connection) -> None:
            for item_id, before in moved:
                feedback.rename_field(db, item_id, before, new)
            names.rename(db, old, new)

        details = {"change": "rename", "name": old, "to": new, "feedback": moved}
        return store.add_version(renamed, "fields", current, details, alongside=rename_feedback)


def set_field(store: Store, name: str, instruction: str | None, max_chars: int | None) -> Version:
    given = Style.of(max_chars=max_chars or None, instruction=instruction)  # a mistake creates no workspace
    store.require_prompts(given.instruction)
    with store.model_lock():
        model = store.load(current := store.usable(), "cpu")
        changed = model.set_field(name, instruction=instruction, max_chars=max_chars)
        if changed.fields == model.fields:
            return current
        [kept] = (field for field in changed.fields if field.name == name)
        details = {"change": "set", "name": name, "instruction": kept.instruction, "max_chars": kept.max_chars}
        return store.add_version(changed, "fields", current, details)


def with_kept_settings(store: Store, model: "Captioner", wanted: Collection[str | None]) -> "Captioner":
    """A field that is learned anew, as after a move to another starter, gets back what was last set for it."""
    if not (current := store.current()):
        return model
    kept = _last("set", [*_line(store.versions(), current)][::-1])
    for name in sorted((kept.keys() & set(wanted)) - {field.name for field in model.fields}):
        instruction = kept[name]["instruction"] if store.reads_text(current) else ""
        model = model.set_field(name, instruction=instruction, max_chars=kept[name]["max_chars"])
    return model


def drop(store: Store, name: str) -> Version:
    require(store, name)
    with store.model_lock():
        model = store.load(current := store.usable(), "cpu")
        ids = [item.id for item in _members(store, model, name)]
        details = {"change": "drop", "name": name}
        version = store.add_version(
            model.drop_field(name), "fields", current, details, alongside=lambda db: feedback.mark_unlearned(db, ids)
        )
    if ids:
        log.warning(
            "Kept this field's %s as pending, for the next update to learn again; "
            "to prevent that, run `kacap feedback delete %s`.",
            *(plural(len(ids), "feedback item"), " ".join(map(str, ids))),
        )
    else:
        log.info("This workspace has no feedback for that field; `kacap rollback` brings it back.")
    return version


def export(store: Store, name: str, file: Path) -> None:
    require(store, name)
    store.forget(or_fail=True)
    store.load(store.usable(), "cpu").export_field(name, file)
    if outdated := feedback.counts(store)[2]:
        log.warning(
            "This version learned %s since deleted or replaced, whose text is not in %s but may still be in its "
            "weights; before you share it, run `kacap update --rebuild` and export again.",
            *(plural(outdated, "feedback item"), file),
        )


def import_file(store: Store, file: Path, name: str | None) -> Version:
    descriptions.check_header(file)  # before a model takes its seconds to load
    tried = store.usable()
    model = store.load(tried, "cpu").import_field(file, name)  # first, so that a wrong file creates no workspace
    data = file.read_bytes()
    digest = hashlib.sha256(data).hexdigest()

    def keep_file(db: sqlite3.Connection) -> None:
        db.execute("INSERT OR IGNORE INTO field_files VALUES (?, ?)", (digest, data))

    with store.model_lock():
        if (current := store.usable()).number != tried.number:
            model = store.load(current, "cpu").import_field(file, name)
        details = {"change": "import", "name": model.fields[-1].name, "from": str(file.absolute()), "file": digest}
        return store.add_version(model, "fields", current, details, alongside=keep_file)


def field_of(model: "Captioner", example: Feedback) -> str | None:
    """The one that a person named, or else the one that the model put its image in."""
    if example.field or example.image is None or not model.fields:
        return example.field
    try:
        return model.field_of(example.image)
    except ImageError:
        return None


def changes(store: Store) -> list[Version]:
    """Those that led from the last fitted version to the current one, oldest first."""
    line = _line(versions := store.versions(), next(version for version in versions if version.current))
    since_fit = takewhile(lambda version: version.number != version.fitted, line)
    return [version for version in since_fit if version.kind == "fields"][::-1]


def imported(store: Store) -> list[str]:
    """The current version's fields that came from a file, by their present names."""
    return [*_last("import", changes(store) if store.current() else [])]


def with_changes(store: Store, fitted: "Captioner") -> "Captioner":
    """Where a rebuild starts: with every field that came from elsewhere, as it came, and under its present name."""
    model = fitted
    for version in changes(store):
        change, name = version.details["change"], version.details["name"]
        if change == "import":
            model = _import_again(store, model, version.details["file"], name)
        elif change == "set":
            model = model.set_field(
                name, instruction=version.details["instruction"], max_chars=version.details["max_chars"] or 0
            )
        elif any(field.name == name for field in model.fields):  # any other is yet to be learned from the feedback
            model = model.drop_field(name) if change == "drop" else model.rename_field(name, version.details["to"])
    return model


def follow_renames(
    versions: Sequence[Version], target: Version, known: Collection[str], db: sqlite3.Connection
) -> None:
    """Give the feedback the names that are ``known`` to ``target``, as it is about to become current."""
    left, entered = _renames(versions, next(v for v in versions if v.current)), _renames(versions, target)
    for version in (version for version in left if version not in entered):
        for item_id, before in version.details["feedback"]:
            feedback.rename_field(db, item_id, version.details["to"], before)
        names.rename(db, version.details["to"], version.details["name"])
    for version in (version for version in reversed(entered) if version not in left):
        for item_id, before in version.details["feedback"]:
            feedback.rename_field(db, item_id, before, version.details["to"])
        names.rename(db, version.details["name"], version.details["to"])
    names.go_back(db, known, target.created or "")


def _last(change: str, oldest_first: Sequence[Version]) -> dict[str, dict[str, Any]]:
    """The details of each field's last such change, by the name that it has now. A dropped field has none."""
    found: dict[str, dict[str, Any]] = {}
    for details in (version.details for version in oldest_first):
        if details.get("change") == change:
            found[details["name"]] = details
        elif details.get("change") in ("rename", "drop") and (old := found.pop(details["name"], None)):
            found |= {details["to"]: old} if "to" in details else {}
    return found


def _import_again(store: Store, model: "Captioner", digest: str, name: str) -> "Captioner":
    with store.reading() as db:
        (data,) = db.execute("SELECT data FROM field_files WHERE digest = ?", (digest,)).fetchone()
    with TemporaryDirectory() as folder:
        (file := Path(folder, "field")).write_bytes(data)
        return model.import_field(file, name)


def _names(store: Store) -> list[str]:
    return [field.name for field in store.fields(store.usable())]


def _named(store: Store, name: str) -> list[FeedbackItem]:
    return [item for item in feedback.by_digest(store).values() if item.field == name]


def _members(store: Store, model: "Captioner", name: str) -> list[FeedbackItem]:
    """The items that name the field, and those that the current version learned in it."""
    with store.reading() as db:
        learned = feedback.learned_ids(db)
    placed = ((item, example) for item, example in feedback.snapshot(store).items() if item.field or item.id in learned)
    return [item for item, example in placed if field_of(model, example) == name]


def _renames(versions: Sequence[Version], last: Version) -> list[Version]:
    return [version for version in _line(versions, last) if version.details.get("change") == "rename"]


def _line(versions: Sequence[Version], last: Version) -> Iterator[Version]:
    """``last``, the version that it replaced, and so on."""
    by_number, number = {version.number: version for version in versions}, last.previous
    yield by_number[last.number]
    while number is not None:
        yield by_number[number]
        number = by_number[number].previous
