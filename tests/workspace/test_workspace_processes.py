"""Real processes that share a workspace, or are killed while writing to it."""

import subprocess
import sys
from pathlib import Path

import pytest
from workspace_fakes import draw

from pyro_kacap import settings
from pyro_kacap.workspace import Workspace

PRELUDE = """
import logging, sys
from pathlib import Path
sys.path.insert(0, sys.argv[1])
import pytest
from workspace_fakes import FakeCaptioner, install
from pyro_kacap.workspace import Workspace, store, version_folders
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
        command = [sys.executable, "-c", PRELUDE + code, str(Path(__file__).parent), str(settings.STARTER_FOLDER)]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        children.append(child)
        assert first_line in child.stdout.readline()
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
    "after the rename": "version_folders.VersionFolders, 'write'",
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
