"""A captioner with no torch in it. Its "weights" are a list of what it was taught."""

import json
from dataclasses import asdict
from itertools import count
from pathlib import Path

import pytest
from PIL import Image

from pyro_kacap import settings
from pyro_kacap.data import load_image
from pyro_kacap.errors import KacapError, ModelError
from pyro_kacap.results import Caption, Field, UpdateReport, Word
from pyro_kacap.text import parse_keywords
from pyro_kacap.workspace.storage.store import Store

UNFAMILIAR = (0, 0, 255)
DOUBTFUL = (90, 90, 90)


class FakeCaptioner:
    encoder_name = "fake-encoder"

    def __init__(self, knows, rehearsed=(), report=None, taught=()):
        self.knows, self.rehearsed, self.report = list(knows), list(rehearsed), report
        self.training = {"settings": {}}
        self.taught = dict(taught)  # by field, each lesson with its image's colour, or None

    @classmethod
    def load(cls, folder, *, device="cpu"):
        try:
            return cls(**json.loads((folder / "weights.safetensors").read_text()))
        except ValueError:
            raise ModelError(f"The model in {folder} is damaged.") from None

    def save(self, folder):
        folder.mkdir()
        weights = {"knows": self.knows, "rehearsed": self.rehearsed, "taught": self.taught}
        (folder / "weights.safetensors").write_text(json.dumps(weights))
        about = {"image_encoder": {"name": self.encoder_name}, "fit": {"sources": []}}
        decoder = "mc3" if "small" in self.knows else "vlm"
        description = {"about": about, "words": self.knows, "decoder": decoder, "weights_sha256": str(self.knows)}
        (folder / "model.json").write_text(json.dumps(description | {"fields": list(map(asdict, self.fields))}))

    @classmethod
    def fit(cls, records, *, encoder=None, settings=None, start=None, checkpoint=None, device="cpu", progress=False):
        return cls([*(start.knows if start else []), *(record.caption for record in records)])

    def update(self, feedback, *, learned=(), method="grow", concentration=None, seed=0, progress=False):
        lessons = [_lesson(item) for item in feedback]
        captioned = sum(item.caption is not None for item in feedback)
        worse = "nonsense" in lessons
        scores = (2, "keyword recall", 0.5, 0.1 if worse else 0.4 if "so-so" in lessons else 0.75, worse)
        if "small" in self.knows and any(item.image is None for item in [*feedback, *learned]):
            raise KacapError("Only the vlm decoder learns sentences without images.")
        unused = next(name for number in count(1) if (name := f"field-{number}") not in self.taught)
        names = [item.field or self.field_of(item.image) or unused for item in feedback]
        taught = dict(self.taught)
        for name, item in zip(names, feedback, strict=True):
            taught[name] = [*taught.get(name, ()), [_lesson(item), item.image and _colour(item.image)]]
        sentences = sum(item.image is None for item in feedback)
        counts = captioned - sentences, len(lessons) - captioned, len(learned)
        report = UpdateReport(method, *counts, ("jet",), 10, 12, 5, *scores, (), tuple(dict.fromkeys(names)), sentences)
        return type(self)([*self.knows, *lessons], map(_lesson, learned), report, taught)

    def with_answers(self, feedback):
        return self

    @property
    def fields(self):
        images = {name: sum(colour is not None for _, colour in lessons) for name, lessons in self.taught.items()}
        return tuple(Field(name, images[name], len(lessons) - images[name], 2) for name, lessons in self.taught.items())

    def field_of(self, image):
        seen = _colour(image)
        return next((name for name, lessons in self.taught.items() if any(c == seen for _, c in lessons)), None)

    def rename_field(self, old, new):
        self._require_free(new)
        return type(self)(self.knows, taught={new if name == old else name: v for name, v in self.taught.items()})

    def drop_field(self, name):
        gone = [lesson for lesson, _ in self.taught[name]]
        taught = {other: lessons for other, lessons in self.taught.items() if other != name}
        return type(self)([lesson for lesson in self.knows if lesson not in gone], taught=taught)

    def export_field(self, name, file):
        with Path(file).open("x") as out:
            json.dump([name, self.taught[name]], out)

    def import_field(self, file, name=None):
        own, lessons = json.loads(Path(file).read_text())
        self._require_free(name := name or own)
        return type(self)([*self.knows, *(lesson for lesson, _ in lessons)], taught=self.taught | {name: lessons})

    def _require_free(self, name):
        if name in self.taught:
            raise KacapError(f"There is a field {name} already; choose another name.")

    def caption_many(
        self,
        requests,
        *,
        keep_order=False,
        beam=None,
        exclude=(),
        prefix="",
        max_words=None,
        max_chars=None,
        instruction="",
        uncertainty=True,
        field=None,
    ):
        if field is not None and field not in self.taught:
            raise KacapError(f"There is no field {field}.")
        for image, keywords, *facts in requests:
            try:
                colour, given = load_image(image).getpixel((0, 0)), parse_keywords(keywords)
            except KacapError as error:
                yield error
                continue
            words = (Word("a", False, 0.5), *(Word(k, True, 0.0) for k in (given if keep_order else sorted(given))))
            knows = self.knows[1:] if field is None else [lesson for lesson, _ in self.taught[field]]
            told = [*instruction.split(), *(f"{column.name}={value}" for column, value in dict(*facts).items())]
            text = " ".join([*prefix.split(), *(word.text for word in words), "picture", *knows, *told][:max_words])
            text = text[:max_chars]
            judged = {"field": field or self.field_of(image), "confidence": 0.25 if colour == DOUBTFUL else 0.75}
            yield Caption(text, given, words, ("another",) * ((beam or 4) - 1), colour == UNFAMILIAR, **judged)


def _colour(image):
    return list(load_image(image).getpixel((0, 0)))  # the stored copy must be a readable image


def _lesson(item):
    return item.caption or ", ".join(item.keywords)


def install(starter: Path, patch: pytest.MonkeyPatch) -> None:
    if not starter.exists():
        FakeCaptioner(["starter"]).save(starter)
        FakeCaptioner(["older"]).save(starter / "older")
        FakeCaptioner(["small"]).save(starter / "small")
    patch.setattr(settings, "STARTERS", {"vlm": starter, "vlm-small": starter / "older", "mc3": starter / "small"})
    patch.setattr(Store, "captioner_class", staticmethod(lambda: FakeCaptioner))


def draw(path, colour) -> Path:
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (16, 16), colour).save(path)
    return path


def enter_project(tmp_path: Path, patch: pytest.MonkeyPatch) -> Path:
    """A working folder with three images and no workspace."""
    install(tmp_path / "starter", patch)
    project = tmp_path / "project"
    for name, colour in {"a": (255, 0, 0), "b": (0, 255, 0), "c": (9, 9, 9)}.items():
        draw(project / f"{name}.png", colour)
    (project / "captions.csv").write_text("image,caption\na.png,A red field.\nb.png,A green field.\n")
    patch.chdir(project)
    patch.delenv("KACAP_WORKSPACE", raising=False)
    return project
