"""Random sequences of commands and of edits by other programs, in two workspaces that share a folder.

KACAP_SEQUENCES sets how many are run, and KACAP_FIRST_SEQUENCE the seed of the first.
"""

import csv
import json
import logging
import os
import random
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import count
from pathlib import Path

import openpyxl
import pytest
from PIL import Image, PngImagePlugin
from workspace_fakes import FakeCaptioner

from pyro_kacap import DataError, Workspace
from pyro_kacap.data.metadata.photo import PARTS, Metadata

SEQUENCES, FIRST = int(os.environ.get("KACAP_SEQUENCES", 100)), int(os.environ.get("KACAP_FIRST_SEQUENCE", 0))
STEPS, PARTS_OF_THE_RUN = 12, 4
IMAGES = {Path("photos/a.jpg"): "red", Path("photos/b.png"): "green"}
CATALOGUE = Path("catalogue.csv")
TABLES = {
    "csv": Path("tables/all.csv"),
    "xlsx": Path("tables/all.xlsx"),
    "coco": Path("tables/all.json"),
    "hf": Path("metadata.jsonl"),
}
BY_A_PERSON, BY_THE_MODEL = r"Somebody wrote sentence \d+ here\.|word\d+x", r"The model says (?:\w+ )*so\."
PACKET = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:description><rdf:Alt>'
    '<rdf:li xml:lang="x-default">{}</rdf:li></rdf:Alt></dc:description></rdf:Description></rdf:RDF></x:xmpmeta>'
)


def save(image, packet=None):
    info = PngImagePlugin.PngInfo()
    if packet:
        info.add_itxt("XML:com.adobe.xmp", packet)
    Image.new("RGB", (8, 8), IMAGES[image]).save(image, pnginfo=info, xmp=(packet or "").encode())


def contents(file):
    return parsed(file, file.read_bytes())


@lru_cache
def parsed(file, data):
    if file.suffix == ".xlsx":
        return str(list(openpyxl.load_workbook(file).active.values))
    if file in IMAGES or file.suffix == ".xmp":
        metadata = Metadata(file)
        return str([*metadata.keywords, *(held.text for part in PARTS for held in metadata.held(part))])
    return file.read_text("utf-8")


def peoples(text):
    return set(re.findall(BY_A_PERSON, text))


class Walk:
    def __init__(self, seed):
        self.rng, self.numbers, self.story = random.Random(seed), count(), []
        self.ours, self.theirs, self.shared = Workspace("ours"), Workspace("theirs"), False
        self.findable, self.deleted, self.only_taught, self.originals = set(), set(), set(), {}
        Path("photos").mkdir()
        for image in IMAGES:
            save(image)
        CATALOGUE.write_text("image,caption\n" + "".join(f"{image.as_posix()},\n" for image in IMAGES))

    def step(self):
        action = self.rng.choice([*[self.export] * 5, *[self.edit] * 3, self.teach, self.teach, *self.rarer()])
        action(self.rng.choice(list(IMAGES)))
        items = [*self.ours.feedback(), *(self.theirs.feedback() if self.shared else ())]
        taught = [text for item in items for text in (item.caption, *item.keywords) if text]
        assert all(re.fullmatch(BY_A_PERSON, text) for text in taught), "another text was taken for a person's"
        before, self.findable = self.findable, peoples(" ".join([*taught, *self.outside_feedback()]))
        if action not in (self.edit, self.remove):
            assert not before - self.findable - self.deleted, "a person's text is nowhere"
        for file, texts in self.originals.items():
            assert texts <= peoples(contents(file)), f"a person's text has left {file}"

    def rarer(self):
        return [self.take_in, self.take_in, self.caption, self.delete, self.remove, self.fit]

    def outside_feedback(self):
        yield from map(contents, self.files())
        for old in (*self.ours.replaced(), *self.theirs.replaced()):
            yield contents(Path(old.text)) if old.part == "file" else old.text

    def files(self):
        listed = [CATALOGUE, *TABLES.values(), *Path("photos").iterdir()]
        return [file for file in listed if file.exists() and not file.name.startswith(".")]

    def workspace(self):
        chosen = self.theirs if self.rng.random() < 0.2 else self.ours
        self.shared |= chosen is self.theirs
        return chosen

    def sentence(self):
        return f"Somebody wrote sentence {next(self.numbers)} here."

    def teach(self, image):
        parts = {"caption": self.sentence(), "keywords": f"word{next(self.numbers)}x"}
        given = dict(self.rng.sample(list(parts.items()), self.rng.choice([1, 1, 2])))
        self.story.append(("teach", image, given))
        self.only_taught |= set(given.values())
        self.ours.teach(image, **given)

    def caption(self, image):
        keyword = f"word{next(self.numbers)}x"
        self.story.append(("caption", image, keyword))
        list(self.ours.caption(image, keyword))
        list(self.ours.caption("photos"))

    def delete(self, image):
        for item in (item for item in self.ours.feedback() if Path(item.image).name == image.name):
            self.story.append(("delete", item.caption, item.keywords))
            self.deleted |= {item.caption, *item.keywords}
            self.ours.delete_feedback([item.id])

    def export(self, image):
        kind, workspace = self.rng.choice(["txt", "txt", "xmp", "embed", "embed", "into", *TABLES]), self.workspace()
        options = {"embed": {"embed": True}, "into": {"into": CATALOGUE}}.get(kind, {"format": kind})
        options |= {"out": TABLES[kind]} if kind in TABLES else {}
        extras = {"replace": True, "overwrite": True, "reviewed": True, "remove_stale": True, "prefix": "anew"}
        extras |= {"metadata_field": "alt-text"} if kind in ("xmp", "embed") else {"trigger": "zxq"}
        options |= {name: value for name, value in extras.items() if self.rng.random() < 0.12}
        self.story.append(("export", workspace.folder.name, options))
        forced = options.get("replace") or options.get("overwrite")
        try:
            report = workspace.export("photos", **options)
        except DataError as error:
            assert re.search("edited since|no caption to export", str(error))
            return
        assert not report.failures
        suffix = {"txt": ".txt", "xmp": ".xmp"}.get(kind)
        written = [file for file in self.files() if file.suffix == suffix]
        written = {"embed": list(IMAGES), "into": [CATALOGUE]}.get(kind, [TABLES[kind]] if kind in TABLES else written)
        for file in written if forced else ():
            self.originals.pop(file, None)
        if not self.shared and not any("metadata_field" in told[-1] for told in self.story if told[0] == "export"):
            taught = peoples(str(self.ours.feedback()))
            gone = (self.deleted & self.only_taught) - taught
            assert not gone & peoples(" ".join(map(contents, written))), "a deleted text went out"

    def sources(self):
        return [Path("photos"), Path("photos"), CATALOGUE, *(table for table in TABLES.values() if table.exists())]

    def take_in(self, image):
        workspace, source = self.workspace(), self.rng.choice(self.sources())
        self.story.append(("update", workspace.folder.name, source))
        with suppress(DataError):  # there is nothing in it
            workspace.update(source)

    def fit(self, image):
        workspace, source = self.workspace(), self.rng.choice(self.sources())
        self.story.append(("fit", workspace.folder.name, source))
        with suppress(DataError):
            workspace.fit(source)
            assert not re.search(BY_THE_MODEL, str(workspace.load().knows)), "the model's text was fitted"

    def edit(self, image):
        """As another program does: it changes the one text, and leaves kacap's marks as they are."""
        beside = [image.with_suffix(suffix) for suffix in (".txt", ".txt", ".xmp", f"{image.suffix}.json")]
        tables = [table for kind, table in TABLES.items() if table.exists() and kind != "xlsx"]
        file, new = self.rng.choice([*beside, image, CATALOGUE, *tables]), self.sentence()
        self.story.append(("edit", file, new))
        anything = f"(zxq )?(Somebody wrote sentence \\d+ here\\.|{BY_THE_MODEL})"
        if file == CATALOGUE:
            rows = list(csv.reader(file.read_text().splitlines()))
            file.write_text("".join(f"{name},{new if Path(name) == image else text}\n" for name, text in rows))
        elif file in tables:
            file.write_bytes(re.sub(anything, new, file.read_bytes().decode(), count=1).encode())
        elif file.suffix == ".json":
            file.write_text(json.dumps({"title": image.name, "description": new}))
        elif file.suffix == ".txt":
            file.write_text(new)
        else:
            old = file.read_bytes() if file.exists() else b""
            packet = re.search(rb"<x:xmpmeta.*</x:xmpmeta>", old, re.DOTALL)
            packet, changes = re.subn(anything, new, packet[0].decode() if packet else "")
            packet = packet if changes else PACKET.format(new)
            save(image, packet) if file == image else file.write_text(packet, "utf-8")
        self.originals[file] = (self.originals.get(file, set()) | {new}) & peoples(contents(file))

    def remove(self, image):
        if files := [file for file in self.files() if file not in (*IMAGES, CATALOGUE)]:
            self.story.append(("remove", file := self.rng.choice(sorted(files))))
            self.originals.pop(file, None)
            file.unlink()


@pytest.fixture
def plain_speaking(monkeypatch):
    """A model whose captions hold nothing of a person's, and change with each version."""

    def caption_many(self, requests, prefix="", **options):
        for caption in written(self, requests, **options):
            yield replace(caption, text=" ".join(["The model says", *prefix.split(), f"v{len(self.knows)} so."]))

    written = FakeCaptioner.caption_many
    monkeypatch.setattr(FakeCaptioner, "caption_many", caption_many)


@pytest.mark.parametrize("part", range(PARTS_OF_THE_RUN))
def test_no_text_of_a_persons_is_lost_and_none_of_the_models_is_learned(part, plain_speaking, tmp_path, caplog):
    caplog.set_level(logging.CRITICAL, "pyro_kacap")
    for seed in range(FIRST + part, FIRST + SEQUENCES, PARTS_OF_THE_RUN):
        (folder := tmp_path / str(seed)).mkdir()
        os.chdir(folder)
        walk = Walk(seed)
        try:
            for _ in range(STEPS):
                walk.step()
        except Exception as error:
            error.add_note("\n".join([f"Sequence {seed}:", *map(str, walk.story)]))
            raise
        os.chdir(tmp_path)
        shutil.rmtree(folder)
