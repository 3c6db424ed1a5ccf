"""Fields' settings in a workspace, and the move from one starter to another."""

import pytest
import toy_world
from click.testing import CliRunner
from toy_world import balls, scans
from vlm_world import SETTINGS

from pyro_kacap import Captioner, KacapError, Workspace, settings
from pyro_kacap.cli import main
from pyro_kacap.workspace.versions import history


@pytest.fixture(scope="module")
def starters(records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("starters")
    toy_world.write_backbone(folder / "small backbone", seed=1)
    for name, backbone in (("vlm", None), ("vlm-small", str(folder / "small backbone"))):
        Captioner.fit(records[:16], encoder=backbone, settings=SETTINGS).save(folder / name)
    return folder


@pytest.fixture
def workspace(starters, tmp_path, monkeypatch):
    """It began when vlm-small was the default, and has two fields that its feedback does not name."""
    monkeypatch.setattr(history, "SMALL_BACKBONE", str(starters / "small backbone"))
    monkeypatch.setattr(settings, "STARTERS", {"vlm": starters / "vlm-small"})
    workspace = Workspace(tmp_path / "workspace")
    for image, caption in (balls(1, seed=5)[0], scans(1, seed=5)[0]):
        workspace.teach(image, caption=caption)
        workspace.update(force=True)
    monkeypatch.setattr(settings, "STARTERS", {name: starters / name for name in ("vlm", "vlm-small")})
    return workspace


def kept(workspace):
    return [(field.name, field.images, field.instruction, field.max_chars) for field in workspace.fields()]


def test_it_is_told_how_to_move_and_the_move_keeps_its_feedback_fields_and_settings(workspace):
    def kacap(*arguments):
        return CliRunner().invoke(main, [*arguments, "--workspace", workspace.folder], catch_exceptions=False)

    kacap("fields", "set", "field-2", "--max-chars", "60", "--instruction", "Be brief.")
    feedback, fields = [item.caption for item in workspace.feedback()], kept(workspace)
    assert fields == [("field-1", 1, "", None), ("field-2", 1, "Be brief.", 60)]
    assert "`kacap use vlm` and then `kacap update`" in kacap("info").stderr
    kacap("use", "vlm")
    assert workspace.status().pending == 2
    assert "vlm-small" not in kacap("update", "--force").stderr
    assert ([item.caption for item in workspace.feedback()], sorted(kept(workspace))) == (feedback, fields)
    assert workspace.info().encoder == settings.DEFAULT_BACKBONE
    workspace.rollback(2)
    assert workspace.status().advice is None  # it has tried the other


def test_a_field_file_of_the_other_backbone_is_refused_with_the_remedy(workspace, tmp_path):
    workspace.export_field("field-1", tmp_path / "field")
    other = Workspace(tmp_path / "other")
    with pytest.raises(
        KacapError, match="taught to the vlm-small starter; start from that one with `kacap use vlm-small`"
    ):
        other.import_field(tmp_path / "field")
    other.use("vlm-small")
    other.import_field(tmp_path / "field")
    assert other.status().advice is None
    assert other.load().caption(balls(1, seed=5)[0][0]).text == balls(1, seed=5)[0][1]


def test_settings_follow_a_rename_a_rebuild_and_a_rollback(workspace):
    assert workspace.set_field("new", max_chars=40) == workspace.set_field(" new ", max_chars=40)
    workspace.set_field("field-1", instruction="Be brief.")
    workspace.rename_field("field-1", "balls")
    workspace.update(rebuild=True, force=True)
    expected = [("balls", 1, "Be brief.", None), ("field-2", 1, "", None), ("new", 0, "", 40)]
    assert sorted(kept(workspace)) == expected
    assert len(workspace.load().caption(balls(1, seed=6)[0][0], field="new").text) <= 40
    workspace.set_field("balls", instruction="")
    assert sorted(kept(workspace))[0] == ("balls", 1, "", None)
    workspace.rollback()
    assert sorted(kept(workspace)) == expected
