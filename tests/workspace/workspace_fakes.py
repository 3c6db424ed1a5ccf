"""A captioner with no torch in it. Its "weights" are a list of what it was taught."""

import json
from pathlib import Path

import pytest
from PIL import Image

from pyro_kacap import settings
from pyro_kacap.data import load_image
from pyro_kacap.encoders import sources
from pyro_kacap.errors import KacapError
from pyro_kacap.results import Caption, UpdateReport, Word
from pyro_kacap.text import parse_keywords
from pyro_kacap.workspace.store import Store

UNFAMILIAR = (0, 0, 255)


class FakeCaptioner:
    encoder_name = "fake-encoder"

    def __init__(self, knows, rehearsed=(), report=None):
        self.knows, self.rehearsed, self.report = list(knows), list(rehearsed), report

    @classmethod
    def load(cls, folder, *, device="cpu"):
        return cls(**json.loads((folder / "weights.safetensors").read_text()))

    def save(self, folder):
        folder.mkdir()
        (folder / "weights.safetensors").write_text(json.dumps({"knows": self.knows, "rehearsed": self.rehearsed}))
        about = {"image_encoder": {"name": self.encoder_name}, "fit": {"sources": []}}
        decoder = "mc3" if "small" in self.knows else "vlm"
        description = {"about": about, "words": self.knows, "decoder": decoder, "weights_sha256": str(self.knows)}
        (folder / "model.json").write_text(json.dumps(description))

    @classmethod
    def fit(cls, records, *, encoder=None, settings=None, start=None, checkpoint=None, device="cpu", progress=False):
        return cls([*(start.knows if start else []), *(record.caption for record in records)])

    def update(self, feedback, *, learned=(), method="grow", concentration=None, seed=0, progress=False):
        lessons = [_lesson(item) for item in feedback]
        captioned = sum(item.caption is not None for item in feedback)
        worse = "nonsense" in lessons
        scores = (2, "keyword recall", 0.5, 0.1 if worse else 0.75, worse)
        report = UpdateReport(method, captioned, len(lessons) - captioned, len(learned), ("jet",), 10, 12, 5, *scores)
        return type(self)([*self.knows, *lessons], map(_lesson, learned), report)

    def caption_many(
        self, requests, *, keep_order=False, beam=None, exclude=(), prefix="", max_words=None, uncertainty=True
    ):
        for image, keywords in requests:
            try:
                colour, given = load_image(image).getpixel((0, 0)), parse_keywords(keywords)
            except KacapError as error:
                yield error
                continue
            words = (Word("a", False, 0.5), *(Word(k, True, 0.0) for k in (given if keep_order else sorted(given))))
            text = " ".join([*prefix.split(), *(word.text for word in words), "picture", *self.knows[1:]][:max_words])
            yield Caption(text, given, words, ("another",) * ((beam or 4) - 1), colour == UNFAMILIAR)


def _lesson(item):
    load_image(item.image)  # the stored copy must be a readable image
    return item.caption or ", ".join(item.keywords)


def install(starter: Path, patch: pytest.MonkeyPatch) -> None:
    if not starter.exists():
        FakeCaptioner(["starter"]).save(starter)
        FakeCaptioner(["small"]).save(starter / "small")
    patch.setattr(settings, "STARTERS", {"vlm": starter, "mc3": starter / "small"})
    patch.setattr(sources, "is_on_this_machine", lambda name: True)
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
