"""Real processes that share a workspace, or are killed while writing to it."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from workspace_fakes import draw

from pyro_kacap import read_captions, settings
from pyro_kacap.workspace import Workspace

PRELUDE = """
import logging, sys
from pathlib import Path
sys.path.insert(0, sys.argv[1])
import pytest
from workspace_fakes import FakeCaptioner, install
from pyro_kacap.workspace import Workspace
from pyro_kacap.workspace.storage import store
install(Path(sys.argv[2]), pytest.MonkeyPatch())
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")

def pause():
    print("paused", flush=True)
    sys.stdin.readline()

def pause_after(owner, name):
    original = getattr(owner, name)
    def paused(*args, **kwargs):
        result = original(*args, **kwargs)
        pause()
        return result
    setattr(owner, name, paused)

workspace = Workspace(".kacap")
"""


@pytest.fixture
def start():
    children = []

    def start_child(code, first_line="paused"):
        command = [sys.executable, "-c", PRELUDE + code, str(Path(__file__).parent), str(settings.STARTERS["vlm"])]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        children.append(child)
        child.first_line = child.stdout.readline()
        assert first_line in child.first_line
        return child

    yield start_child
    for child in children:
        with child:
            child.kill()


def finish(*children):
    for child in children:
        child.stdin.close()
    assert [child.wait(timeout=120) for child in children] == [0] * len(children)


def test_of_two_updates_one_runs_and_the_other_waits(workspace, start):
    workspace.teach("a.png", keywords="red")
    first = start("pause_after(FakeCaptioner, 'update'); workspace.update()")
    second = start("workspace.update()", first_line="waiting")
    finish(first, second)
    assert [version.number for version in workspace.history()] == [0, 1]
    assert workspace.load().knows == ["starter", "red"]


def test_feedback_given_during_an_update_stays_pending(workspace, start):
    workspace.teach("a.png", keywords="red")
    workspace.teach("b.png", keywords="green")
    updating = start("pause_after(FakeCaptioner, 'update'); workspace.update()")
    workspace.teach("b.png", keywords="lime")
    list(workspace.caption("c.png", "black"))
    finish(updating)
    assert workspace.load().knows == ["starter", "red", "green"]
    assert [item.pending for item in workspace.feedback()] == [False, True, True]


def test_two_writers_can_create_the_workspace_at_once(workspace, start):
    for number in range(20):
        draw(f"{number}.png", (number, 1, 2))
    code = "pause()\nfor n in range({}, 20, 2): workspace.teach(f'{{n}}.png', keywords=str(n))"
    finish(start(code.format(0)), start(code.format(1)))
    assert sorted(int(item.keywords[0]) for item in workspace.feedback()) == list(range(20))
    assert workspace.load().knows == ["starter"]


MOMENTS = {
    "before the rename": "FakeCaptioner, 'save'",
    "after the rename": "store, 'write_folder'",
    "inside the transaction": "store, '_insert_current'",
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_kill_while_a_version_is_written_loses_nothing(workspace, start, moment):
    workspace.teach("a.png", keywords="red")
    child = start(f"pause_after({MOMENTS[moment]}); workspace.update()")
    child.kill()
    child.wait()

    reopened = Workspace(workspace.folder)
    assert reopened.load().knows == ["starter"]
    assert [(item.keywords, item.pending) for item in reopened.feedback()] == [(("red",), True)]
    reopened.update()
    assert reopened.load().knows == ["starter", "red"]
    assert not list((workspace.folder / "versions").glob(".*"))


def test_a_kill_during_the_very_first_write_leaves_a_usable_workspace(workspace, start):
    child = start("pause_after(store, '_insert_current'); workspace.teach('a.png', keywords='red')")
    child.kill()
    child.wait()
    reopened = Workspace(workspace.folder)
    reopened.teach("b.png", keywords="green")
    reopened.update()
    assert reopened.load().knows == ["starter", "green"]


# Stops the process at the Nth line that it runs in the modules that write, wherever that is.
AT_A_LINE = """
lines = 0
def trace(frame, event, argument):
    global lines
    if not any(part in frame.f_code.co_filename for part in ("pyro_kacap/workspace", "writers", "rewriting")):
        return None
    lines += event == "line"
    if lines == {line}:
        pause()
    return trace
import pyro_kacap.workspace.exporting  # so that no line of an import is counted
logging.disable()
sys.settrace(trace)
workspace.{call}
sys.settrace(None)
print("paused", lines, flush=True)
"""


@pytest.mark.skipif(os.name == "nt", reason="the tracer reads POSIX paths")
@pytest.mark.parametrize(
    "call", ["fit('captions.csv')", "update()", "export('.')", "export('.', out='out.csv', prefix='New')"]
)
def test_a_kill_at_any_line_loses_nothing(workspace, start, project, call):
    workspace.teach("a.png", caption="All of it is red.")
    workspace.teach("b.png", keywords="green")
    workspace.export(".", out="out.csv")
    Path("c.txt").write_text("A person wrote this.")
    feedback = [(item.keywords, item.caption) for item in workspace.feedback()]
    pristine = shutil.copytree(project, project.parent / "pristine")
    total = int(start(AT_A_LINE.format(line=-1, call=call)).first_line.split()[1])

    for line in random.Random(0).sample(range(1, total), 6):
        for entry in project.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        shutil.copytree(pristine, project, dirs_exist_ok=True)
        child = start(AT_A_LINE.format(line=line, call=call))
        assert child.first_line == "paused\n"
        child.kill()
        child.wait()

        reopened = Workspace(workspace.folder)
        assert [(item.keywords, item.caption) for item in reopened.feedback()] == feedback
        assert reopened.load().knows
        assert len(read_captions("out.csv").records) == 3
        reopened.export(".", out="out.csv")
        assert reopened.export(".").kept == 1
        assert Path("c.txt").read_text() == "A person wrote this."
        reopened.update()
        assert not reopened.status().pending
