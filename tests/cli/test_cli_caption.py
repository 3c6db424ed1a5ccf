import json
from pathlib import Path

import pytest
from workspace_fakes import UNFAMILIAR, FakeCaptioner, draw


def test_one_file_prints_the_caption_alone(kacap, project):
    result = kacap("caption a.png")
    assert result.stdout == "a picture\n"
    assert result.stderr == f"Workspace {project / '.kacap'}, version 0 (the starter)\n"
    assert not Path(".kacap").exists()


@pytest.mark.parametrize(
    ("arguments", "recorded"),
    [("a.png", 1), ("a.png --no-record", 0), ("a.png b.png", 0), ("a.png b.png --record", 2), ("folder", 0)],
)
def test_when_keywords_are_recorded(kacap, arguments, recorded):
    draw("folder/only.png", "red")
    kacap(f"caption {arguments} --keywords dog")
    assert len(kacap("feedback list").stdout.splitlines()) == recorded


def test_json_carries_the_whole_result(kacap):
    line = kacap("caption a.png --keywords 腫瘍 --keywords MRI --keep-order --beam 2 --json").stdout
    assert json.loads(line) == {
        "image": "a.png",
        "caption": "a 腫瘍 MRI picture",
        "keywords": ["腫瘍", "MRI"],
        "words": [
            {"text": "a", "keyword": False, "uncertainty": 0.5, "support": None},
            {"text": "腫瘍", "keyword": True, "uncertainty": 0.0, "support": None},
            {"text": "MRI", "keyword": True, "uncertainty": 0.0, "support": None},
        ],
        "alternatives": ["another"],
        "unfamiliar": False,
        "warnings": [],
        "field": None,
        "confidence": 0.75,
        "person_caption": None,
    }


def test_bad_files_are_named_and_the_rest_are_done(kacap):
    Path("empty.jpg").touch()
    result = kacap("caption a.png empty.jpg missing.png b.png", exit_code=1)
    assert result.stdout == "a.png\ta picture\nb.png\ta picture\n"
    assert "empty.jpg" in result.stderr
    assert "missing.png" in result.stderr


def test_a_keywords_file_is_relative_to_itself(kacap):
    Path("tables").mkdir()
    Path("tables/k.csv").write_text('image,keywords\n../a.png,"red, field"\n')
    result = kacap("caption a.png b.png --keywords-file tables/k.csv")
    assert result.stdout == "a.png\ta field red picture\nb.png\ta picture\n"
    assert "no keywords for 1 image" in result.stderr


def test_unfamiliar_images_are_counted_once(kacap):
    draw("x.png", UNFAMILIAR)
    draw("y.png", UNFAMILIAR)
    stderr = kacap("caption a.png x.png y.png").stderr
    assert stderr.count("unlike anything") == 1
    assert "2 of 3 images" in stderr
    assert "`kacap teach`" in stderr


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [
        ("missing.png", 1),
        ("empty", 1),
        ("a.png --keywords " + "x" * 100_000, 1),
        ("a.png --keywords-file missing.csv", 1),
        ("a.png --keywords-file captions.csv", 1),
        ("a.png --keywords dog --keywords-file captions.csv", 2),
        ("a.png --beam 0", 2),
        ("a.png --keywords dog --tags", 2),
        ("a.png --keywords dog --exclude dog", 1),
    ],
    ids=lambda value: str(value)[:50],
)
def test_mistakes_are_refused_before_the_model_loads(kacap, monkeypatch, arguments, exit_code):
    Path("empty").mkdir()
    monkeypatch.delattr(FakeCaptioner, "load")
    assert kacap(f"caption {arguments}", exit_code).stderr.splitlines()[-1].startswith("Error: ")


def test_a_rerun_needs_no_model_and_is_never_stale(kacap, monkeypatch):
    first = kacap("caption a.png b.png --json").stdout
    with monkeypatch.context() as patch:
        patch.delattr(FakeCaptioner, "load")
        again = kacap("caption a.png b.png --json")
    assert again.stdout == first
    assert "Reused 2 captions" in again.stderr

    draw("b.png", UNFAMILIAR)
    assert "1 of 2 images" in kacap("caption a.png b.png").stderr
    assert kacap("caption a.png b.png --max-words 1").stdout == "a.png\ta\nb.png\ta\n"
    kacap("teach c.png --keywords night")
    kacap("update")
    assert "a picture night" in kacap("caption a.png b.png").stdout
    kacap("rollback")
    assert "night" not in kacap("caption a.png b.png").stdout


def test_a_batch_goes_on_where_nothing_can_be_stored(kacap):
    result = kacap("caption a.png b.png --workspace captions.csv/impossible")
    assert result.stdout == "a.png\ta picture\nb.png\ta picture\n"
    assert "not being kept" in result.stderr


def test_tags_beside_an_image_are_its_keywords_and_a_sentence_is_not(kacap):
    Path("a.txt").write_text("red,\nfield\n")
    Path("b.txt").write_text("This is a whole sentence about a field.")
    result = kacap("caption a.png b.png c.png --tags")
    assert result.stdout == "a.png\ta field red picture\nb.png\ta picture\nc.png\ta picture\n"
    assert "no keywords for 2 images" in result.stderr


def test_tags_in_a_column_of_text_are_never_learned_as_captions(kacap):
    Path("tags.csv").write_text('file_name,text\na.png,"red, field, day"\nb.png,"green, field, no people"\n')
    kacap("update tags.csv")
    assert [json.loads(line)["caption"] for line in kacap("feedback list --json").stdout.splitlines()] == [None, None]
    assert "keywords alone" in kacap("fit tags.csv", 1).stderr
    kacap("fit tags.csv --caption-column text")


def test_alternatives_follow_the_caption(kacap):
    assert kacap("caption a.png --alternatives 5").stdout == "a picture\n" + "another\n" * 5
    assert json.loads(kacap("caption a.png --alternatives 1 --json").stdout)["alternatives"] == ["another"]
