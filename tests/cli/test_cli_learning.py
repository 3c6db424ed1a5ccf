import json
from pathlib import Path

import pytest
from workspace_fakes import FakeCaptioner

from pyro_kacap.settings import FitSettings


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_teach_update_history_rollback_prune(kacap, project):
    assert kacap("teach a.png --caption 'A jet.'").stdout == f"1\tpending\t{project / 'a.png'}\t\tA jet.\n"
    report = kacap("update").stdout
    for said in ("1 with a caption", "jet", "10 -> 12", "keyword recall 0.500 -> 0.750", "Version 1 is now current"):
        assert said in report
    kacap("fit captions.csv")

    history = kacap("history").stdout.splitlines()
    assert "update from version 0" in history[1]
    assert history[2].startswith("*")
    assert "captions.csv" in history[2]

    assert "1 feedback item pending" in kacap("rollback 0").stderr
    assert kacap("prune --keep 1").stdout == "Pruned versions: 1.\n"
    states = [(version["current"], version["pruned"]) for version in lines(kacap("history --json"))]
    assert states == [(True, False), (False, True), (False, False)]


def test_nothing_pending_is_no_failure(kacap):
    assert "Nothing new to learn" in kacap("update").stderr
    assert not Path(".kacap").exists()


def test_a_worse_model_fails_unless_forced(kacap):
    kacap("teach a.png --keywords nonsense")
    refused = kacap("update", exit_code=1)
    assert "0.500 -> 0.100" in refused.stdout
    assert "--force" in refused.stderr
    assert "Method:        paper" in kacap("update --force --method paper").stdout


def test_feedback_is_corrected_and_deleted(kacap):
    kacap("update captions.csv")
    assert "--rebuild" in kacap("feedback correct 1 --caption Poppies.").stderr
    kacap("feedback delete 2")
    assert [(item["id"], item["caption"]) for item in lines(kacap("feedback list --json"))] == [(1, "Poppies.")]
    assert "--rebuild" not in kacap("update --rebuild").stderr


def test_fit_passes_its_flags_on(kacap, monkeypatch):
    seen = {}
    monkeypatch.setattr(FakeCaptioner, "fit", lambda records, **given: seen.update(given) or FakeCaptioner([]))
    kacap("use mc3")
    kacap(
        "fit captions.csv --encoder timm/x --epochs 2 --seed 7 --from current --priors paper --gaussian-kl 0.5 "
        "--mask-kl 2 --concentration 3 --no-expandable-tokens --device cuda"
    )
    assert seen["settings"] == FitSettings(
        epochs=2, seed=7, priors="paper", gaussian_kl=0.5, mask_kl=2, concentration=3, expandable_tokens=False
    )
    assert (seen["encoder"], seen["device"], seen["start"].knows) == ("timm/x", "cuda", ["small"])
    kacap("fit captions.csv")
    assert (seen["settings"], seen["start"]) == (FitSettings(), None)


def test_update_passes_the_concentration_on_and_leaves_its_terms_out_of_the_history(kacap, monkeypatch):
    seen, update = [], FakeCaptioner.update

    def watched(self, feedback, **given):
        seen.append(given["concentration"])
        return update(self, feedback, **given)

    monkeypatch.setattr(FakeCaptioner, "update", watched)
    kacap("teach a.png --keywords red")
    kacap("update --concentration 2.5")
    kacap("update --rebuild")
    assert seen == [2.5, None]
    assert "elbo_terms" not in lines(kacap("history --json"))[-1]["details"]["report"]


@pytest.mark.parametrize(
    "line",
    [
        "teach a.png",
        "feedback correct 1",
        "update --images .",
        "fit captions.csv --mask-kl nan",
        "prune --keep -1",
        "update --concentration 0",
    ],
)
def test_wrong_usage_exits_2(kacap, line):
    kacap(line, exit_code=2)
    assert not Path(".kacap").exists()


@pytest.mark.parametrize(
    "line", ["--workspace w feedback list", "feedback --workspace w list", "feedback list --workspace w"]
)
def test_the_workspace_option_can_stand_anywhere(kacap, line):
    kacap("teach a.png --keywords red --workspace w")
    assert "red" in kacap(line).stdout
