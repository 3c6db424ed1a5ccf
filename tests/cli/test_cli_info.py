import json
import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KACAP_CACHE", str(tmp_path / "cache"))
    table = tmp_path / "cache" / "v1" / "images-abc-float32"
    table.mkdir(parents=True)
    (table / "index.sqlite").write_bytes(bytes(200_000))
    return tmp_path / "cache"


def test_info_creates_nothing(kacap, cache):
    assert f"{cache} (0.2 MB)" in kacap("info").stdout
    assert not Path(".kacap").exists()


def test_clearing_the_cache_leaves_other_files_in_its_folder(kacap, cache):
    (cache / "v1" / "images-of-my-holiday").mkdir()
    assert "Freed 0.2 MB" in kacap("clear-cache").stdout
    assert [path.name for path in (cache / "v1").iterdir()] == ["images-of-my-holiday"]


def test_a_model_moves_by_copying_the_folder_that_info_names(kacap):
    kacap("teach a.png --keywords red")
    kacap("update")
    kacap("teach b.png --keywords green")
    info = json.loads(kacap("info --json").stdout)
    assert (info["version"], info["feedback"], info["pending"], info["encoder"]) == (1, 2, 1, "fake-encoder")
    shutil.copytree(info["model"], "copy")
    kacap("import copy --workspace elsewhere")
    assert kacap("caption c.png --workspace elsewhere").stdout == "a picture red\n"
    assert "imported from" in kacap("history --workspace elsewhere").stdout
