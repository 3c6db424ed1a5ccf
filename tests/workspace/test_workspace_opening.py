import shutil
import sqlite3
from contextlib import closing

import pytest

from pyro_kacap import settings
from pyro_kacap.errors import KacapError, WorkspaceError
from pyro_kacap.workspace import Workspace


def test_discovery_prefers_argument_then_environment_then_nearest(project, monkeypatch):
    assert Workspace().folder == project / ".kacap"
    Workspace().teach("a.png", keywords="red")
    (project / "x" / "y").mkdir(parents=True)
    monkeypatch.chdir(project / "x" / "y")
    assert Workspace().folder == project / ".kacap"
    monkeypatch.setenv("KACAP_WORKSPACE", str(project / "env"))
    assert Workspace().folder == project / "env"
    assert Workspace(project / "named").folder == project / "named"


def test_storing_nothing_creates_nothing(workspace):
    list(workspace.caption("a.png"))
    list(workspace.caption("a.png", "red", record=False))
    assert workspace.update().version is None
    assert workspace.update(rebuild=True).version is None
    assert workspace.prune(0) == workspace.feedback() == []
    assert workspace.rollback(0).kind == "starter"
    for mistake in (
        lambda: workspace.teach("missing.png", keywords="red"),
        lambda: workspace.teach("a.png", caption=" "),
        lambda: workspace.fit("missing.csv"),
        lambda: workspace.update("missing.csv"),
        lambda: workspace.correct_feedback(1, caption="Red."),
        lambda: workspace.delete_feedback([10**30]),
        workspace.rollback,
    ):
        with pytest.raises(KacapError):
            mistake()
    assert not workspace.folder.exists()


def test_an_upgrade_does_not_change_the_starter_after_the_first_write(workspace):
    workspace.teach("a.png", keywords="red")
    (settings.STARTERS["vlm"] / "weights.safetensors").write_text('{"knows": ["upgraded"]}')
    assert workspace.load().knows == ["starter"]
    assert Workspace("fresh").load().knows == ["upgraded"]


def test_fit_works_without_a_starter(workspace):
    shutil.rmtree(settings.STARTERS["vlm"])
    with pytest.raises(WorkspaceError, match="kacap fit"):
        workspace.load()
    workspace.fit("captions.csv")
    assert [version.number for version in workspace.history()] == [1]


def test_a_moved_workspace_works(workspace, project):
    workspace.teach("a.png", keywords="red")
    moved = Workspace(workspace.folder.rename(project / "下載 #1"))
    moved.update()
    assert moved.load().knows == ["starter", "red"]


def test_a_newer_format_is_refused(workspace):
    workspace.teach("a.png", keywords="red")
    with closing(sqlite3.connect(workspace.folder / "kacap.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(WorkspaceError, match="upgrade kacap"):
        Workspace(workspace.folder)


@pytest.mark.parametrize("damage", [lambda data: b"junk" * 999, lambda data: data[:5000], lambda data: b""])
def test_a_damaged_database_is_named_and_left_alone(workspace, damage):
    workspace.fit("captions.csv")
    file = workspace.folder / "kacap.sqlite"
    damaged = damage(file.read_bytes())
    file.write_bytes(damaged)
    with pytest.raises(WorkspaceError, match=r"kacap\.sqlite is damaged"):
        Workspace(workspace.folder)
    assert file.read_bytes() == damaged


def test_a_file_is_no_workspace():
    with pytest.raises(WorkspaceError, match="is a file"):
        Workspace("a.png")
