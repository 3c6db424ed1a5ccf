import json
import shutil

import pytest

from pyro_kacap import FitSettings, KacapError, settings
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
    ("chosen", "encoder"), [({"decoder": "insertion"}, None), ({"distil": True}, None), ({}, settings.DEFAULT_ENCODER)]
)
def test_a_fit_from_the_current_model_starts_from_no_other(workspace, chosen, encoder):
    workspace.fit("captions.csv", settings=FitSettings(**chosen), encoder=encoder, from_current=True)
    assert workspace.load().knows[0] == "starter"


def test_an_older_model_that_descends_from_the_small_starter_shows_its_terms(workspace):
    workspace.teach("a.png", keywords="red")
    file = shutil.copy(settings.STARTER_FOLDER / "model.json", workspace.info().model / "model.json")
    description = json.loads(file.read_text())
    del description["about"]["fit"]["sources"]
    file.write_text(json.dumps(description | {"words": [*description["words"], "runway"]}))
    assert "research and teaching only" in workspace.info().sources[0]["terms"]
    file.write_text(json.dumps(description | {"words": description["words"][::-1]}))
    assert workspace.info().sources == ()
