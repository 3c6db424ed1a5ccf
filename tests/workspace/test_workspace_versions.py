import errno
import sqlite3

import pytest
from workspace_fakes import FakeCaptioner

from pyro_kacap.errors import WorkspaceError


def learn(workspace, image, keywords):
    workspace.teach(image, keywords=keywords)
    return workspace.update()


def test_an_update_learns_the_pending_and_rehearses_the_rest(workspace):
    learn(workspace, "a.png", "red")
    learn(workspace, "b.png", "green")
    version = learn(workspace, "c.png", "black").version
    assert (version.number, version.parent, version.learned) == (3, 2, 3)
    assert workspace.load().knows == ["starter", "red", "green", "black"]
    assert workspace.load().rehearsed == ["red", "green"]
    assert workspace.status().pending == 0


def test_rollback_makes_feedback_pending_and_reuses_no_number(workspace, caplog):
    learn(workspace, "a.png", "red")
    learn(workspace, "b.png", "green")
    caplog.clear()
    assert workspace.rollback().number == 1
    assert "1 feedback item pending" in caplog.text
    assert [item.pending for item in workspace.feedback()] == [False, True]
    workspace.prune(0)
    assert workspace.update().version.number == 3
    assert workspace.rollback().number == 1


@pytest.mark.parametrize("from_current", [False, True])
def test_feedback_is_pending_again_after_a_fit(workspace, caplog, from_current):
    learn(workspace, "a.png", "red")
    caplog.clear()
    workspace.fit("captions.csv", from_current=from_current)
    assert "1 feedback item pending" in caplog.text
    assert ("red" in workspace.load().knows) == from_current
    assert workspace.rollback().number == 1


def test_rebuild_removes_deleted_and_replaced_feedback(workspace, caplog):
    workspace.fit("captions.csv")
    learn(workspace, "a.png", "mistake")
    learn(workspace, "b.png", "typo")
    learn(workspace, "c.png", "black")
    workspace.delete_feedback([1])
    assert "--rebuild" in caplog.text
    learn(workspace, "b.png", "green")
    assert workspace.status().outdated == 2
    assert workspace.update(rebuild=True).version.parent == 1
    assert workspace.load().knows == ["A red field.", "A green field.", "green", "black"]
    assert (workspace.status().outdated, workspace.status().pending) == (0, 0)


def test_rebuild_with_no_feedback_left_returns_to_the_fitted_version(workspace):
    learn(workspace, "a.png", "mistake")
    workspace.delete_feedback([1])
    assert workspace.update(rebuild=True).version.number == 0
    assert workspace.load().knows == ["starter"]


def test_a_clearly_worse_model_is_kept_only_by_force(workspace):
    assert learn(workspace, "a.png", "nonsense").refused
    assert (len(workspace.history()), workspace.status().pending) == (1, 1)
    assert workspace.update(force=True).version.current


def test_prune_keeps_the_current_version_and_what_rebuild_needs(workspace):
    workspace.fit("captions.csv")
    for keywords in ("one", "two", "three", "four"):
        learn(workspace, "a.png", keywords)
    workspace.rollback(3)
    assert workspace.prune(1) == [0, 2, 4]
    assert sorted(folder.name for folder in (workspace.folder / "versions").iterdir()) == ["1", "3", "5"]
    assert [version.pruned for version in workspace.history()] == [True, False, True, False, True, False]
    with pytest.raises(WorkspaceError, match="version 2 were removed"):
        workspace.rollback()
    assert workspace.update(rebuild=True).version.number == 6


def test_an_interrupted_fit_finds_its_checkpoint(workspace, monkeypatch):
    def fit(records, *, checkpoint, **_):
        if not (checkpoint / "epoch").exists():
            (checkpoint / "epoch").touch()
            raise KeyboardInterrupt
        return FakeCaptioner(["resumed"])

    monkeypatch.setattr(FakeCaptioner, "fit", fit)
    with pytest.raises(KeyboardInterrupt):
        workspace.fit("captions.csv")
    assert workspace.fit("captions.csv").number == 1
    assert not list(workspace.folder.rglob("epoch"))


def test_a_full_disk_while_saving_loses_nothing(workspace, monkeypatch):
    def save(self, folder):
        folder.mkdir()
        raise OSError(errno.ENOSPC, "No space left on device")

    workspace.teach("a.png", keywords="red")
    with monkeypatch.context() as patch, pytest.raises(WorkspaceError, match="disk is full"):
        patch.setattr(FakeCaptioner, "save", save)
        workspace.update()
    assert [folder.name for folder in (workspace.folder / "versions").iterdir()] == ["0"]
    workspace.update()
    assert workspace.load().knows == ["starter", "red"]


def test_a_full_database_loses_nothing(workspace, monkeypatch):
    def connect_with_no_room(*args, real=sqlite3.connect, **kwargs):
        db = real(*args, **kwargs)
        db.execute("PRAGMA max_page_count = 1")  # raised to the present size, and no further
        return db

    workspace.teach("a.png", keywords="red")
    monkeypatch.setattr(sqlite3, "connect", connect_with_no_room)
    with pytest.raises(WorkspaceError, match="disk is full"):
        workspace.teach("b.png", caption="\N{EVERGREEN TREE}" * 1000, keywords="\N{HERB}" * 30)
    assert [item.keywords for item in workspace.feedback()] == [("red",)]
