import json
import shutil

import pytest

from pyro_kacap import FitSettings, KacapError, settings
from pyro_kacap.encoders import sources
from pyro_kacap.workspace import Workspace


def test_use_keeps_the_feedback_pending_and_stores_each_starter_once(workspace):
    workspace.teach("a.png", keywords="red")
    workspace.update()
    small = workspace.use("mc3")
    assert (small.number, small.previous, workspace.load().knows, workspace.status().pending) == (2, 1, ["small"], 1)
    workspace.update()
    workspace.update(rebuild=True)
    assert workspace.load().knows == ["small", "red"]
    assert [workspace.use(name).number for name in ("vlm", "mc3")] == [0, 2]


def test_a_new_workspace_that_is_told_begins_with_that_starter(workspace):
    with pytest.raises(KacapError, match="'vlm', 'vlm-small', 'mc3'"):
        workspace.use("insertion")
    assert not workspace.folder.exists()
    assert workspace.use("mc3").number == 0
    assert Workspace(workspace.folder).load().knows == ["small"]


@pytest.mark.parametrize(
    ("here", "online", "knows"),
    [
        (["siglip"], False, "small"),
        (["siglip"], True, "starter"),
        ([], False, "starter"),
        (["siglip", "500M"], False, "starter"),
        (["siglip", "256M"], False, "older"),
        (["siglip", "256M"], True, "starter"),
    ],
)
def test_only_a_machine_that_is_offline_gets_a_lesser_starter_whose_encoders_it_has(
    monkeypatch, caplog, here, online, knows
):
    monkeypatch.setattr(sources, "is_on_this_machine", lambda name: any(part in name for part in here))
    monkeypatch.setattr(sources, "can_download", lambda name: online)
    assert Workspace().load().knows == [knows]
    assert ("the small starter is used" in caplog.text) == (knows == "small")


@pytest.mark.parametrize(
    ("chosen", "encoder", "start"),
    [
        ({"decoder": "insertion"}, None, "small"),
        ({"distil": True}, None, "small"),
        ({}, settings.DEFAULT_ENCODER, "small"),
        ({}, None, "starter"),
        ({"decoder": "vlm", "distil": True}, None, "starter"),
    ],
)
@pytest.mark.parametrize("taught", [False, True])
def test_a_fit_that_needs_the_small_starter_gets_it_and_says_so(workspace, caplog, chosen, encoder, start, taught):
    if taught:
        workspace.teach("a.png", keywords="red")
        workspace.update()
    workspace.fit("captions.csv", settings=FitSettings(**chosen), encoder=encoder, from_current=True)
    assert workspace.load().knows[0] == start
    assert ("starts from the small one" in caplog.text) == (start == "small")


def test_an_older_model_that_descends_from_the_small_starter_shows_its_terms(workspace):
    workspace.teach("a.png", keywords="red")
    file = shutil.copy(settings.STARTER_FOLDER / "model.json", workspace.info().model / "model.json")
    description = json.loads(file.read_text())
    del description["about"]["fit"]["sources"]
    file.write_text(json.dumps(description | {"words": [*description["words"], "runway"]}))
    assert "research and teaching only" in workspace.info().sources[0]["terms"]
    file.write_text(json.dumps(description | {"words": description["words"][::-1]}))
    assert workspace.info().sources == ()
