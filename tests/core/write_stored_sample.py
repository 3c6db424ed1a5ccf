"""Zip a toy workspace as this code stores it. Run it once for each new format: ``write_stored_sample.py OUT.zip``."""

import csv
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import toy_world

from pyro_kacap import Workspace


def write_sample(sample, scratch):
    toy_world.write_siglip(sample / "encoders" / "siglip-base-patch16-224")
    balls = toy_world.write_records(scratch / "balls", toy_world.balls(180, seed=0))
    with (scratch / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "caption"), *((r.image, r.caption) for r in balls)])
    scans = toy_world.write_records(scratch / "scans", toy_world.scans(4, seed=0))
    toy_world.write_records(sample / "images", [*toy_world.balls(2, seed=1), *toy_world.scans(1, seed=1)])

    workspace = Workspace(sample / "workspace")
    workspace.fit(scratch / "captions.csv", settings=toy_world.SETTINGS)
    workspace.fit(
        scratch / "captions.csv", settings=replace(toy_world.SETTINGS, decoder="insertion"), from_current=True
    )
    workspace.rollback()
    for scan in scans[::2]:
        workspace.teach(scan.image, caption=scan.caption)
    workspace.update()
    workspace.teach(scans[1].image, caption=scans[1].caption)
    workspace.teach(scans[3].image, keywords="PET, 3.5 cm")
    workspace.export(sample / "images")
    shutil.rmtree(sample / "workspace" / "versions" / "0")  # as if pruned: the starter is large


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as name, chdir(name):
        os.environ.update(KACAP_ENCODERS=f"{name}/sample/encoders", KACAP_CACHE=f"{name}/cache")
        write_sample(Path("sample"), Path())
        shutil.make_archive(str(out.with_suffix("")), "zip", "sample")
