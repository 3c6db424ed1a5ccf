import csv
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchrun_process

from pyro_kacap import Workspace
from pyro_kacap.learning.distributed import ALONE, ProcessGroup

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named for Linux")


@pytest.fixture(scope="module")
def run(records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("group")
    with (folder / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "caption"), *((r.image, r.caption) for r in records[:40])])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    done = subprocess.run(
        [*torchrun, f"--master-port={port}", torchrun_process.__file__, "fit", "captions.csv", "--epochs=2"],
        cwd=folder,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
        timeout=400,
    )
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
