import json

import pytest

TABLE = """image,caption,split,group
a.png,a picture of red paint,test,warm
a.png,some red paint,test,warm
b.png,a picture of green grass,test,cool
b.png,wet green grass,test,cool
c.png,a black night,train,cool
"""


@pytest.fixture(autouse=True)
def data(project, monkeypatch):
    monkeypatch.setenv("PATH", "")  # METEOR takes seconds to start, and has tests of its own
    (project / "data.csv").write_text(TABLE)


def test_the_test_split_is_scored_by_group_and_nothing_is_stored(kacap, project):
    report = json.loads(kacap("evaluate data.csv --json").stdout)
    assert (report["images"], report["taught"], report["coverage"]) == (2, 0, None)
    assert {name: group["images"] for name, group in report["groups"].items()} == {"cool": 1, "warm": 1}
    assert report["scores"]["BLEU-2"]["value"] == pytest.approx(0.6065, abs=1e-3)  # all right, but two words of three
    assert not (project / ".kacap").exists()


def test_simulated_keywords_are_scored_with_and_without_their_source(kacap):
    report = json.loads(kacap("evaluate data.csv --keywords 3 --json").stdout)
    assert report["coverage"] == 1
    assert report["without_source"]["BLEU-1"]["value"] < report["scores"]["BLEU-1"]["value"]
    assert "without the keywords' source" in kacap("evaluate data.csv --keywords 3").stdout


def test_two_versions_are_compared_and_taught_images_are_counted(kacap):
    kacap("teach a.png --caption red")
    kacap("update")
    result = kacap("evaluate data.csv --against 0")
    assert "+0.227 (+0.060 to +0.393), p = " in result.stdout  # BLEU-1, from 0.607 to 5 words of 6
    assert "learned from 1 of these 2 images" in result.stderr
    assert "learned from" not in kacap("evaluate data.csv --version 0").stderr


def test_the_images_of_a_fit_count_as_taught(kacap):
    kacap("fit data.csv")
    assert json.loads(kacap("evaluate data.csv --split all --json").stdout)["taught"] == 1


def test_a_missing_split_names_the_ones_there_are(kacap):
    assert "one of test, train or all" in kacap("evaluate data.csv --split val", 1).stderr


def test_an_unreadable_image_is_left_out(kacap, project):
    (project / "b.png").write_bytes(b"")
    result = kacap("evaluate data.csv")
    assert "Images: 1" in result.stdout
    assert "b.png is empty" in result.stderr
    assert "needs a corpus" in result.stderr


@pytest.fixture
def coco(project):
    images = [{"id": i, "file_name": f"absent{9 - i}.jpg"} for i in (7, 8, 9)]
    annotations = [{"image_id": i, "caption": f"thing number {i} is here"} for i in (7, 8, 9)]
    (project / "coco.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return lambda results: (project / "results.json").write_text(json.dumps(results))


def test_a_results_file_is_scored_by_id_without_the_images(kacap, coco):
    coco([{"image_id": i, "caption": f"Thing number {i} is here."} for i in (9, 7)])
    report = json.loads(kacap("evaluate coco.json --results results.json --json").stdout)
    assert (report["images"], report["scores"]["ROUGE-L"]["value"]) == (2, 1)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([{"image_id": 1, "caption": "x"}], 'entry 1: the image_id "1" fits none'),
        ([{"image_id": 7, "caption": "x"}] * 2, "entry 2: the image"),
        ([{"image_id": 7}], "needs an"),
        ([], "no results"),
    ],
)
def test_a_bad_results_file_is_refused_with_its_place(kacap, coco, results, message):
    coco(results)
    assert message in kacap("evaluate coco.json --results results.json", 1).stderr


def test_results_take_no_model_options(kacap):
    assert "--keywords" in kacap("evaluate data.csv --results x.json --keywords 2", 2).stderr
