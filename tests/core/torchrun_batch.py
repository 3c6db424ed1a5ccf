"""Run by torchrun: several commands in turn. Each process notes what it captions, and the second may be killed."""

import os
import signal
import sys
from pathlib import Path

from pyro_kacap import Captioner
from pyro_kacap.cli import main
from pyro_kacap.workspace.storage import kept_captions

CHUNK = 4

if __name__ == "__main__":
    rank, caption_many, calls = os.environ["RANK"], Captioner.caption_many, []

    def noted(self, requests, **options):
        calls.append(requests)
        if rank == "1" and len(calls) == int(os.environ["KILLED_AT"]):
            os.kill(os.getpid(), signal.SIGKILL)
        with Path(f"captioned{rank}.txt").open("a") as file:
            file.writelines(f"{path}\n" for path, *_ in requests)
        return caption_many(self, requests, **options)

    Captioner.caption_many, kept_captions.CHUNK = noted, CHUNK
    for command in sys.argv[1:]:
        main(command.split(), standalone_mode=False)
