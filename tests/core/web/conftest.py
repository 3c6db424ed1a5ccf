import pytest
from toy_world import scans

from pyro_kacap import Workspace


@pytest.fixture
def workspace(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    workspace = Workspace(tmp_path / "workspace")
    workspace.import_model(tmp_path / "model")
    return workspace


@pytest.fixture
def folder(tmp_path):
    """Eight scans, MRI and PET by turns: a kind of image that the model has never seen."""
    (tmp_path / "scans").mkdir()
    for number, (image, _) in enumerate(scans(8, seed=5)):
        image.save(tmp_path / "scans" / f"{number}.png")
    return tmp_path / "scans"
