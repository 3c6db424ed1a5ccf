"""A read-only database, damaged copies and weights, a full disk, and too little memory."""

import errno
import os
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import click
import numpy as np
import pytest
from PIL import Image
from workspace_fakes import FakeCaptioner

from pyro_kacap import Workspace
from pyro_kacap.cli import main
from pyro_kacap.data import store_image


def versions():
    return sorted(folder.name for folder in Path(".kacap/versions").iterdir())


def change_copies(data):
    with closing(sqlite3.connect(".kacap/kacap.sqlite")) as db, db:
        db.execute("UPDATE images SET data = ? WHERE digest = (SELECT digest FROM feedback WHERE id = 1)", (data,))


@pytest.mark.parametrize("command", ["update", "fit captions.csv"])
def test_a_read_only_database_is_refused_before_training(kacap, monkeypatch, command):
    kacap("teach a.png --caption Red.")
    connect = sqlite3.connect  # permissions would not stop root
    monkeypatch.setattr(sqlite3, "connect", lambda file, **more: connect(f"file:{file}?mode=ro", uri=True, **more))
    monkeypatch.setattr(FakeCaptioner, command.split()[0], None)
    assert "permissions" in kacap(command, 1).stderr
    assert versions() == ["0"]


def test_prune_clears_a_folder_that_was_never_recorded(kacap):
    kacap("fit captions.csv")
    Path(".kacap/versions/2").mkdir()
    kacap("prune")
    assert versions() == ["0", "1"]


def test_an_update_goes_on_without_a_damaged_copy_and_teaching_repairs_it(kacap):
    kacap("update captions.csv")
    change_copies(b"\x89PNG")
    Path("a.png").rename("moved.png")
    assert "a.png (feedback 1) is damaged, and is left out" in kacap("update --rebuild").stderr
    assert Workspace().load().knows == ["starter", "A green field."]
    kacap("teach moved.png --keywords red")
    Path("moved.png").unlink()
    kacap("update")
    assert Workspace().load().knows[-1] == "A red field."


def test_a_copy_from_before_its_reading_was_corrected_is_made_again(kacap):
    Image.fromarray(np.array([[900, 100], [900, 100]], np.uint16)).save("scan.tif")
    kacap("teach scan.tif --caption Scan.")
    change_copies(store_image(Image.new("RGB", (2, 2))).data)
    kacap("update")
    assert Workspace().load().taught["field-1"] == [["Scan.", [255, 255, 255]]]


def test_a_rollback_to_damaged_weights_is_refused(kacap):
    for _ in range(2):
        kacap("fit captions.csv")
    Path(".kacap/versions/1/weights.safetensors").write_text("")
    assert "damaged" in kacap("rollback", 1).stderr
    assert Workspace().status().version.number == 2


@pytest.mark.parametrize(("options", "path"), [("", "a.txt"), ("--out t.csv", "t.csv"), ("--embed", "a.png")])
def test_a_full_disk_names_the_exported_file(kacap, monkeypatch, options, path):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    kacap("teach a.png --caption Red.")
    monkeypatch.setattr(os, "fsync", full)
    assert f"{path}: No space left" in kacap(f"export a.png {options}", 1).stderr


def test_a_drive_that_cannot_sync_a_folder_works(kacap, monkeypatch):
    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", files_only)
    assert "Version 1" in kacap("update captions.csv").stdout


@pytest.mark.parametrize(
    "error",
    [MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory"), ImportError("failed to map segment")],
)
def test_too_little_memory_is_one_sentence(kacap, monkeypatch, error):
    def load(*_, **__):
        raise ValueError("Could not load.") from error

    monkeypatch.setattr(FakeCaptioner, "load", load)
    assert kacap("caption a.png", 1).stderr.endswith(
        "Error: There is too little memory; close other programs, or raise its limit.\n"
    )


def test_on_windows_no_keyword_is_taken_for_a_wildcard(monkeypatch, capsys):
    class Windows:
        name, environ = "nt", os.environ

    monkeypatch.setattr(click.core, "os", Windows)
    monkeypatch.setattr("sys.argv", ["kacap", "caption", "a.png", "--no-record", "--keywords", "?.png"])
    main(standalone_mode=False)
    assert capsys.readouterr().out == "a ?.png picture\n"
