import errno
import json
import os
import subprocess
import sys

import pytest
from workspace_fakes import FakeCaptioner

KACAP = [sys.executable, "-m", "pyro_kacap"]


def test_control_characters_are_spelled_out(kacap):
    caption = "red\x1b[2J\x9b\tfield\nnext\u202e!"
    assert kacap(f"teach a.png --caption '{caption}'").stdout.endswith("red\\x1b[2J\\x9b\\tfield\\nnext\\u202e!\n")
    line = kacap("feedback list --json").stdout
    assert line.rstrip().isprintable()
    assert json.loads(line)["caption"] == caption
    assert "\x07" not in kacap("caption 'no\x07such.png'", exit_code=1).stderr


@pytest.mark.parametrize(
    ("failure", "said"),
    [
        (KeyboardInterrupt(), []),
        (PermissionError(errno.EACCES, "Permission denied", "w"), ["Error: Cannot use w: Permission denied."]),
    ],
)
def test_failures_have_no_traceback(kacap, monkeypatch, failure, said):
    def load(folder, device):
        raise failure

    monkeypatch.setattr(FakeCaptioner, "load", load)
    assert kacap("caption a.png", exit_code=1).stderr.splitlines()[1:] == said


def test_output_is_utf8_whatever_the_code_page(kacap):
    kacap("teach a.png --keywords 腫瘍")
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*KACAP, "feedback", "list"], env=environment, capture_output=True, check=True)
    assert "腫瘍" in done.stdout.decode("utf-8")


def test_a_closed_pipe_is_quiet(kacap):
    kacap("teach a.png --keywords red")
    read_end, write_end = os.pipe()
    os.close(read_end)
    done = subprocess.run([*KACAP, "feedback", "list"], stdout=write_end, stderr=subprocess.PIPE, text=True)
    os.close(write_end)
    assert [line.split()[0] for line in done.stderr.splitlines()] == ["Workspace"]


@pytest.mark.parametrize("arguments", ["--help", "history", "feedback list", "update"])
def test_commands_without_a_model_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "pyro_kacap", *arguments.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numpy", "PIL"}
