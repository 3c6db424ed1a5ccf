"""What the release offered must still be there. Additions pass; removals, renames and changed defaults do not."""

import json
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image
from release_surface import PARTS, broken, inside_sample

from pyro_kacap import Caption, Captioner, Workspace

HERE = Path(__file__).parent
RELEASE = json.loads((HERE / "release.json").read_text())


@pytest.fixture(autouse=True)
def sample(tmp_path):
    with inside_sample(tmp_path):
        yield


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.__name__)
def test_the_release_is_still_there(part):
    lost = list(broken(RELEASE[part.__name__], part()))
    assert not lost, "\n".join(lost)


def run_examples(page):
    """Runs the verbatim copy of a page's Python blocks, and returns the names that they leave."""
    file, names = HERE / f"examples_{page}.txt", {}
    exec(compile(file.read_text(), file, "exec"), names)
    return names


def test_the_examples_of_the_python_page_run(monkeypatch, capsys):
    toy = Workspace().load(1)
    monkeypatch.setattr(Captioner, "starter", classmethod(lambda cls, **_: toy))
    Image.open("images/0.png").save("photo.jpg")
    for i in range(3):
        shutil.copy(f"images/{i}.png", f"tile{i + 1}.png")
    names = run_examples("python")
    assert "dog" in names["caption"].text
    assert "runway" in Captioner.load("aerial-model").vocabulary
    assert len(names["actions"]) == 10
    assert re.fullmatch(r"-?\d+\.\d+", capsys.readouterr().out.splitlines()[-1])  # a finite loss


def test_the_example_of_the_workspace_page_runs(monkeypatch):
    monkeypatch.delenv("KACAP_WORKSPACE")
    Path(".kacap").mkdir()  # or one above the temporary folder would be found
    Workspace().import_model("workspace/versions/1")
    shutil.copy("images/2.png", "tile.png")
    shutil.copytree("images", "tiles")
    names = run_examples("workspace")
    assert isinstance(names["file"].result, Caption)
    assert "runway" in names["captioner"].vocabulary
