import json
from pathlib import Path

import pytest
from workspace_fakes import DOUBTFUL, draw


@pytest.fixture
def two_fields(kacap):
    kacap("teach a.png --caption Red. --field flags")
    kacap("teach b.png --caption Green.")
    assert "Fields:        flags, lawns" in kacap("update --field lawns").stdout


def test_fields_are_listed_renamed_shared_and_dropped(kacap, two_fields):
    assert kacap("fields list").stdout == "flags\t1\t0\t2\nlawns\t1\t0\t2\n"
    kacap("fields rename flags '{red} flags'")
    assert kacap("feedback list").stdout.splitlines()[0].endswith("\tRed.\t{red} flags")
    kacap("fields export lawns lawns.field")
    assert "`kacap feedback delete 2`" in kacap("fields drop lawns").stderr
    assert kacap("fields import lawns.field --as greens").stdout == "Imported greens. Version 4 is now current.\n"
    listed = [json.loads(line)["name"] for line in kacap("fields list --json").stdout.splitlines()]
    assert listed == ["{red} flags", "greens", "lawns"]  # the dropped one is pending again
    kacap("feedback delete 1 2")
    kacap("update --rebuild")
    history = kacap("history").stdout
    for said in ("flags to {red} flags", "dropped the field lawns", "imported the field greens", "with no feedback"):
        assert said in history


def test_an_unknown_field_gets_the_known_names_or_the_way_to_learn_it(kacap, two_fields):
    assert "choose one of flags, lawns" in kacap("caption c.png --field birds", exit_code=1).stderr
    kacap("teach c.png --caption Wren. --field birds")
    assert "run `kacap update`" in kacap("export . --field birds", exit_code=1).stderr


def test_kept_captions_and_exports_follow_the_field(kacap, two_fields):
    draw("d.png", (1, 2, 3))
    assert kacap("caption c.png d.png --field flags").stdout.endswith("a picture Red.\n")
    assert kacap("caption c.png d.png --field lawns").stdout.endswith("a picture Green.\n")
    assert "Reused 2" in kacap("caption c.png d.png --field flags").stderr
    for line, caption in {"export d.png": "Red.", "export d.png --field lawns": "Green."}.items():
        kacap(line)
        assert Path("d.txt").read_text() == f"a picture {caption}\n"
    kacap("fields drop flags")
    kacap("export d.png")  # its last batch asked for a field that is gone
    assert Path("d.txt").read_text() == "a picture Green.\n"


def test_recorded_keywords_take_the_field_but_move_no_taught_image(kacap, two_fields):
    for image in ("a.png", "c.png"):
        kacap(f"caption {image} --keywords dark --field lawns")
    items = map(json.loads, kacap("feedback list --json").stdout.splitlines())
    assert [item["field"] for item in items] == ["flags", "lawns", "lawns"]


def test_a_persons_caption_is_shown_beside_the_models(kacap, two_fields):
    one = kacap("caption a.png --json")
    found = json.loads(one.stdout)
    assert (found["caption"], found["person_caption"], found["field"]) == ("a picture Red. Green.", "Red.", "flags")
    assert "A person has captioned this image: Red." in one.stderr
    assert "A person has captioned 2 of these images" in kacap("caption .").stderr
    assert "A person" not in kacap("caption c.png").stderr


def test_doubtful_captions_are_counted(kacap):
    draw("grey.png", DOUBTFUL)
    assert "1 of 4 captions is doubtful" in kacap("caption .").stderr
    assert "This caption is doubtful" in kacap("caption grey.png").stderr
    assert "is doubtful" not in kacap("caption a.png").stderr


def test_a_least_confidence_leaves_out_only_the_models_captions(kacap):
    draw("grey.png", DOUBTFUL)
    assert "Left out 1 of the model's" in kacap("export . --out out.csv --min-confidence 0.75").stderr
    assert "grey.png" not in (table := Path("out.csv").read_text(encoding="utf-8")) and "a.png" in table
    assert "lower --min-confidence" in kacap("export . --out out.csv --min-confidence 1", exit_code=1).stderr
    assert Path("out.csv").read_text(encoding="utf-8") == table

    kacap("export .")
    kacap("teach grey.png --caption Fog.")
    Path("b.txt").write_text("A lawn that somebody described.")
    said = kacap("export . --min-confidence 1").stderr
    assert "Left out 2 of the model's captions for their low confidence, and removed 2 .txt files" in said
    texts = {file.name: file.read_text().strip() for file in Path().glob("*.txt")}
    assert texts == {"grey.txt": "Fog.", "b.txt": "A lawn that somebody described."}


def test_a_persons_file_is_never_removed_for_a_low_confidence(kacap):
    Path("a.txt").write_text("A flag that somebody described.")
    kacap("export a.png --min-confidence 1 --overwrite")
    assert Path("a.txt").read_text() == "A flag that somebody described."


def test_an_update_says_how_it_was_checked_and_warns_of_a_fall(kacap):
    kacap("teach a.png --caption Red.")
    rose = kacap("update")
    assert "rose from 50% to 75%" in rose.stdout
    assert "Warning" not in rose.stderr
    kacap("teach b.png --caption so-so")
    fell = kacap("update")
    assert "fell from 50% to 40%" in fell.stdout
    assert "Warning: Version 2 scored lower" in fell.stderr


def test_a_lesson_in_style(kacap):
    Path("style.txt").write_text("A quay.\nA pier.\n")
    taught = kacap("teach --sentences style.txt --field views").stdout
    assert taught == "1\tpending\t\t\tA quay.\tviews\n2\tpending\t\t\tA pier.\tviews\n"
    assert "2 without an image" in kacap("update").stdout
    assert "sentences: 2" in kacap("history").stdout


def test_a_merge_prints_its_conflicts(kacap, two_fields, project):
    assert "items: 2" in kacap("feedback export ours.zip").stdout
    kacap("teach a.png --caption Scarlet. --workspace other")
    merged = kacap("feedback import ours.zip --workspace other")
    assert merged.stdout.splitlines() == [
        f"1\t{project / 'a.png'}\tcaption\tScarlet.\tRed.",
        "Merged ours.zip (added: 1, changed: 0, unchanged: 1, conflicts: 1).",
    ]
    assert "--overwrite" in merged.stderr
    assert "changed: 1" in kacap("feedback import ours.zip --overwrite --workspace other").stdout


@pytest.mark.parametrize(
    "line",
    [
        "teach --caption Red.",
        "teach --sentences captions.csv",
        "teach a.png --sentences captions.csv --field views",
        "export . --min-confidence 50",
    ],
)
def test_wrong_usage_exits_2(kacap, line):
    kacap(line, exit_code=2)
    assert not Path(".kacap").exists()
