import csv
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchrun_batch
import torchrun_process
from click.testing import CliRunner
from toy_world import balls

from pyro_kacap import Workspace
from pyro_kacap.cli import main
from pyro_kacap.learning.distributed import ALONE, ProcessGroup
from pyro_kacap.workspace.captioning import batches
from pyro_kacap.workspace.storage import kept_captions

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named for Linux")


def torchrun(folder, script, *arguments, **variables):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    return subprocess.run(
        [*launcher, f"--master-port={port}", script.__file__, *arguments],
        cwd=folder,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(Path(__file__).parents[2]), **variables},
        capture_output=True,
        text=True,
        timeout=400,
    )


@pytest.fixture(scope="module")
def run(records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("group")
    with (folder / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "caption"), *((r.image, r.caption) for r in records[:40])])
    done = torchrun(folder, torchrun_process, "fit", "captions.csv", "--epochs=2", "--decoder=mc3")
    assert done.returncode == 0, done.stderr
    return folder, done


def test_two_processes_get_the_gradient_of_one_with_the_kl_counted_once(run):
    alone = torchrun_process.gradients(ALONE)
    assert alone["layers.layer0_units.log_stick_a"].any()  # only the KL reaches it
    for rank in range(2):
        torch.testing.assert_close(torch.load(run[0] / f"gradients{rank}.pt"), alone, rtol=1e-4, atol=1e-6)


def test_they_share_out_the_images_and_the_first_alone_speaks_and_stores(run):
    folder, done = run
    first, second = ((folder / f"encoded{rank}.txt").read_text().splitlines() for rank in range(2))
    assert len(first) == len(second) == len({*first, *second}) / 2 == 20
    assert done.stdout == "Version 1 is now current.\n"
    assert done.stderr.count("Epoch 2/2") == 1
    assert Workspace(folder / "workspace0").status().version.kind == "fit"
    assert not (folder / "workspace1").exists()


def test_a_spare_process_takes_part_with_no_weight():
    assert [ProcessGroup(rank, 3).part_of_batch("ab") for rank in range(3)] == [
        (["a"], 1.5),
        (["b"], 1.5),
        (["a"], 0.0),
    ]


def test_two_processes_fit_the_vlm_and_write_the_captions_of_one_also_after_a_kill(run, tmp_path, monkeypatch):
    def captioned():
        files = [tmp_path / f"captioned{rank}.txt" for rank in range(2)]
        names = [sorted(Path(line).name for line in file.read_text().splitlines()) for file in files]
        for file in files:
            file.unlink()
        return names

    names = [f"{i:02}.png" for i in range(27)]
    for i, (name, (image, _)) in enumerate(zip(names, balls(27, seed=41), strict=True)):
        (folder := tmp_path / ("photos" if i < 21 else "more")).mkdir(exist_ok=True)
        image.save(folder / name)
    fit = f"fit {run[0] / 'captions.csv'} --decoder vlm --epochs 2 --workspace shared"
    commands = "caption photos --keywords ball --workspace shared", "export more --out all.csv --workspace shared"
    killed = torchrun(tmp_path, torchrun_batch, fit, *commands, KILLED_AT="2")
    assert killed.returncode != 0
    assert killed.stdout.count("\t") == 8, killed.stderr
    assert captioned()[1] == names[4:8]

    done = torchrun(tmp_path, torchrun_batch, *commands, KILLED_AT="0")
    assert done.returncode == 0, done.stderr
    first, second = captioned()
    assert sorted(first + second) == names[8:]
    assert second == [*names[12:16], names[20], *names[25:]]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kept_captions, "CHUNK", torchrun_batch.CHUNK)
    assert Workspace("shared").info().decoder == "vlm"
    Workspace("alone").import_model(Workspace("shared").info().model)
    table = Path("all.csv").read_text()
    Path("all.csv").unlink()
    alone = [CliRunner().invoke(main, command.replace("shared", "alone").split()).stdout for command in commands]
    assert (done.stdout, table) == ("".join(alone), Path("all.csv").read_text())


def test_another_file_under_the_same_name_is_not_captioned_for_the_first_process(fitted, tmp_path):
    workspace, jobs = Workspace(tmp_path / "workspace"), []
    for name, (image, _) in zip("ab", balls(2, seed=42), strict=True):
        image.save(path := tmp_path / f"{name}.png")
        jobs.append(kept_captions.Job(path, name))
    share = batches.Share(jobs, [batches._file_digest(jobs[0])] * 2, False)
    helper = batches.BatchCaptioner(workspace._store, None, "cpu", captioner=fitted, group=ProcessGroup(1, 2))
    results = helper.write_share(share)
    assert "ball" in results[jobs[0]].text
    assert "differs for process 1" in str(results[jobs[1]])
