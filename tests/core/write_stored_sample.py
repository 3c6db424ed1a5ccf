"""Zip toy workspaces, with the files that they export, as the kacap on ``PYTHONPATH`` stores them.

Run it once for each release and each new format: ``write_stored_sample.py stored/workspace_N_model_M_by_COMMIT.zip``.
"""

import csv
import os
import shutil
import sys
import tempfile
import zipfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import toy_world

from pyro_kacap import FitSettings, Workspace

FIRST_SAMPLE = Path(__file__).resolve().with_name("stored") / "workspace_1_model_1.zip"
TAUGHT = "Anna's own words."
MENU = ["A hot dog lies on the sand.", "A hot dog lies on the snow."]
SENTENCES = ["A hot dog with a red ball.", "A dog lies on the coal."]
# For each folder below "exported", the arguments of its export.
EXPORTS = {
    "txt": {},
    "csv": {"format": "csv"},
    "xmp": {"format": "xmp"},
    "embedded": {"format": "xmp", "embed": True},
    "into": {"into": "exported/into/catalogue.csv"},
}


def unpack_siglip(folder):
    """It is most of a sample's size, so the later samples share the first one's."""
    with zipfile.ZipFile(FIRST_SAMPLE) as first:
        first.extractall(folder, [name for name in first.namelist() if name.startswith("encoders/")])


def unpack_sample(sample, folder, monkeypatch):
    """For a test, which then works inside it."""
    unpack_siglip(folder)
    shutil.unpack_archive(sample, folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("KACAP_ENCODERS", str(folder / "encoders"))
    monkeypatch.setenv("KACAP_CACHE", str(folder / "cache"))


def write_table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def write_small_models(table, scratch):
    scans = toy_world.write_records(scratch / "scans", toy_world.scans(4, seed=0))
    toy_world.write_records(Path("images"), [*toy_world.balls(2, seed=1), *toy_world.scans(1, seed=1)])
    workspace = Workspace("workspace")
    workspace.fit(table, settings=toy_world.SETTINGS)
    workspace.fit(table, settings=replace(toy_world.SETTINGS, decoder="insertion"), from_current=True)
    workspace.rollback()
    for scan in scans[::2]:
        workspace.teach(scan.image, caption=scan.caption)
    workspace.update()
    workspace.teach(scans[1].image, caption=scans[1].caption)
    workspace.teach(scans[3].image, keywords="PET, 3.5 cm")
    workspace.export("images")
    return workspace


def write_exports(kinds):
    """In each folder, 1.png has a person's caption, and 0.png and 2.png have the model's."""
    workspace = Workspace("exporting")
    workspace.import_model("workspace/versions/1")
    for seed, kind in enumerate(kinds, 10):
        toy_world.write_records(folder := Path("exported", kind), toy_world.balls(3, seed))
        workspace.teach(folder / "1.png", caption=TAUGHT)
        if kind == "into":
            write_table(folder / "catalogue.csv", [("file", "caption"), *((f"{i}.png", "") for i in range(3))])
        workspace.export(folder, **EXPORTS[kind])


def write_pretrained_model(table, scratch):
    toy_world.write_backbone(Path("encoders", "SmolVLM-500M-Instruct"))
    first, second, third = toy_world.write_records(Path("menu"), toy_world.scans(3, seed=2))
    workspace = Workspace("pretrained")
    workspace.fit(table, settings=FitSettings(decoder="vlm", units=24, epochs=2, learning_rate=0.03))
    workspace.teach(first.image, caption=MENU[0], field="menu")
    workspace.teach(second.image, caption=MENU[1], keywords="hot dog", field="menu")
    workspace.teach(third.image, keywords="hot dog, sand", field="menu")
    (scratch / "sentences.txt").write_text("\n".join(SENTENCES))
    workspace.teach_sentences(scratch / "sentences.txt", "menu")
    workspace.update(force=True)
    workspace.export_field("menu", "menu.field")
    workspace.export_feedback("feedback.zip")


def write_sample(scratch):
    unpack_siglip(Path())
    balls = toy_world.write_records(scratch / "balls", toy_world.balls(180, seed=0))
    write_table(table := scratch / "captions.csv", [("image", "caption"), *((r.image, r.caption) for r in balls)])
    workspace = write_small_models(table, scratch)
    if hasattr(workspace, "export_field"):
        workspace.export_field("field-1", "scans.field")
        write_exports(EXPORTS)
        write_pretrained_model(table, scratch)
    else:  # the first release
        write_exports(["txt", "csv"])
    for large in (Path("encoders", "siglip-base-patch16-224"), *Path().glob("*/versions/0")):
        shutil.rmtree(large)  # to the workspaces it is as if their starters were pruned


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as sample, chdir(sample):
        os.environ.update(KACAP_ENCODERS=f"{sample}/encoders", KACAP_CACHE=f"{scratch}/cache")
        write_sample(Path(scratch))
        shutil.make_archive(str(out.with_suffix("")), "zip")
