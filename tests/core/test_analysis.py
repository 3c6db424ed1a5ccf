from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from toy_world import scans

from pyro_kacap import Feedback, Workspace, analysis
from pyro_kacap.cli import main


@pytest.fixture(scope="module")
def taught(fitted):
    return fitted.update([Feedback(image, caption=caption) for image, caption in scans(4, seed=0)])


def test_counts_agree_with_the_guide_and_the_fits_record(fitted, taught):
    counts = analysis.counts_across_versions({"old": fitted, "new": taught}).groupby("version").sum(numeric_only=True)
    assert (counts.active.old, counts.active.new) == (taught.report.units_before, taught.report.units_after)
    assert (counts.woken.old, counts.woken.new) == (0, counts.active.new - counts.active.old)
    training = analysis.counts_over_training(fitted).groupby("epoch").active.sum()
    assert training[fitted.training["kept"]] == counts.active.old


def test_the_prior_halves_with_each_position(fitted):
    masks = analysis.mask_probabilities(fitted)
    assert list(masks.prior) == pytest.approx(list(0.5 ** (masks.member + 1)))
    assert list(masks.active) == list(masks.probability > 0.5)


def test_the_grid_shows_each_members_state(fitted, taught):
    before, _, after, _ = (axes.images[0].get_array() for axes in analysis.plot_grid(fitted, taught).axes)
    woken = taught.guide.banks["layer0_units"].active & (taught.model.banks["layer0_units"].owner > 0)
    assert torch.equal(torch.tensor(before[0] > 0), fitted.guide.banks["layer0_units"].active)
    assert torch.equal(torch.tensor(after[0] == 2), woken)


def test_the_command_writes_tables_and_figures(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    workspace = Workspace(tmp_path / "workspace")
    workspace.import_model(tmp_path / "model")
    workspace.teach(scans(1, seed=0)[0][0], keywords="lesion")
    workspace.update()
    result = CliRunner().invoke(main, ["analyze", "masks", "--out", tmp_path, "--workspace", workspace.folder])
    files = [Path(line) for line in result.stdout.splitlines()]
    assert [Image.open(file).width > 300 for file in files if file.suffix == ".png"] == [True] * 6
    assert set(pd.read_csv(tmp_path / "versions.csv").version) == {0, 1, 2}


@pytest.mark.parametrize("model", [pytest.param("default", marks=pytest.mark.pretrained), "small"])
def test_the_notebook_runs(model, fitted, tmp_path, monkeypatch):
    if model == "default":
        monkeypatch.delenv("KACAP_ENCODERS")
    else:
        fitted.save(tmp_path / "model")
        monkeypatch.setenv("KACAP_NOTEBOOK_MODEL", str(tmp_path / "model"))
    notebook = nbformat.read(Path(__file__).parents[2] / "notebooks" / "posterior.ipynb", 4)
    nbclient.execute(notebook, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 3 + 4  # figures and charts
    assert any("after:  A" in output.get("text", "") and "chart drawn in" in output.text for output in outputs)
