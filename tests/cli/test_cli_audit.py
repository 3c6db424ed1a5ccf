"""``kacap audit``, and the export of what passed it."""

import csv
import json
import shlex
from pathlib import Path

import openpyxl
import pytest
from click.testing import CliRunner
from workspace_fakes import DOUBTFUL, FakeCaptioner, draw

from pyro_kacap import DataError, ImageError, Workspace
from pyro_kacap.cli import main


@pytest.fixture(autouse=True)
def photos():
    """Forty that get a high confidence, and one that is doubtful."""
    return [*(draw(f"photos/{n}.png", (n, 7, 7)) for n in range(40)), draw("photos/grey.png", DOUBTFUL)]


def answering(keys, line="audit photos --json"):
    done = CliRunner().invoke(main, shlex.split(line), input="\n".join(keys) + "\n", catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout.splitlines()[-1]), [text for text in done.stderr.splitlines() if ".png" in text]


def rows_of(table):
    with Path(table).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(table, rows, encoding="utf-8", delimiter=","):
    with Path(table).open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def judge_all(bad=("grey.png",)):
    audit = Workspace().audit("photos")
    for item in audit.draw(100):
        audit.judge(item, item.path.name not in bad)
    return audit


def test_verdicts_in_the_terminal_are_kept_and_can_be_undone():
    first, shown = answering(["y", "maybe", "NO", "u", "yes", "n", "q"])
    assert (first["captions"], first["judged"], first["usable"]) == (41, 3, 2)
    assert first["low"] < 2 / 3 < first["high"]
    assert shown[1] == shown[3] != shown[2]
    second, later = answering("y")  # and then the input ends
    assert (second["judged"], second["usable"], later[0]) == (4, 3, shown[-1])


def test_only_the_sample_is_captioned(kacap, monkeypatch):
    asked, write = [], FakeCaptioner.caption_many
    monkeypatch.setattr(FakeCaptioner, "caption_many", lambda self, r, **o: asked.extend(r) or write(self, r, **o))
    assert answering("yyyyy", "audit photos --json --count 3")[0]["judged"] == len(asked) == 3
    assert kacap("audit photos --count 0").stdout.startswith("Between ")
    assert len(asked) == 3


def test_peoples_captions_copies_and_bad_files_are_no_part_of_it(kacap):
    kacap("teach photos/0.png --caption 'Mine.'")
    Path("photos/1.txt").write_text("A caption that was here before.")
    Path("photos/copy.png").write_bytes(Path("photos/2.png").read_bytes())
    Path("photos/bad.png").write_bytes(b"not an image")
    done = kacap("audit photos --out sample.csv --json", exit_code=1)
    assert "bad.png" in done.stderr
    assert json.loads(done.stdout)["captions"] == len(rows_of("sample.csv")) == 39


@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8-sig", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_verdicts_come_from_a_table_that_was_sorted_and_saved_elsewhere(kacap, encoding, delimiter):
    kacap("audit photos --out sample.csv --count 6")
    answers = ["Yes", " y", "TRUE", "0", "", "no"]
    rows = [{"Notes": "é", **row, "usable": said} for row, said in zip(rows_of("sample.csv"), answers, strict=True)]
    save("../returned.csv", rows[::-1], encoding, delimiter)
    found = json.loads(kacap("audit photos --verdicts ../returned.csv --json").stdout)
    assert (found["judged"], found["usable"], found["waiting"]) == (4, 3, 1)
    assert answering("y", "audit photos --json --count 1")[0]["judged"] == 6


def test_a_workbook_goes_round_and_an_edited_caption_was_not_usable(kacap):
    kacap("audit photos --out sample.xlsx --count 3")
    book = openpyxl.load_workbook("sample.xlsx")
    book.active["E2"], book.active["E3"], book.active["E4"], book.active["B4"] = True, 1, "yes", "A mended caption."
    book.save("sample.xlsx")
    done = kacap("audit photos --verdicts sample.xlsx")
    assert "(2 of the 3 that were judged)" in done.stdout
    assert "1 caption as not usable" in done.stderr
    assert "may hold verdicts" in kacap("audit photos --out sample.xlsx", exit_code=1).stderr


@pytest.mark.parametrize(
    ("change", "message"), [({"usable": "x"}, 'row 3: "x" is no verdict'), ({"sample": "s0_1"}, "row 3: this is not")]
)
def test_a_table_with_a_fault_gives_no_verdict(kacap, change, message):
    kacap("audit photos --out sample.csv --count 2")
    first, second = ({**row, "usable": "yes"} for row in rows_of("sample.csv"))
    save("sample.csv", [first, second | change])
    assert message in kacap("audit photos --verdicts sample.csv", exit_code=1).stderr
    assert Workspace().audit("photos").result().judged == 0


def test_a_sample_is_not_learned_as_a_persons_captions(kacap):
    kacap("audit photos --out sample.csv --count 2")
    CliRunner().invoke(main, ["update", "sample.csv"])
    assert Workspace().feedback() == []


def test_export_takes_what_passed_and_nothing_that_the_audit_did_not_see(kacap):
    assert "have not been audited" in kacap("export photos --audited 0.9", exit_code=1).stderr
    begun = Workspace().audit("photos")
    for item in begun.draw(3):  # the draw depends on the folder's path, so the doubtful one can be among them
        begun.judge(item, not item.caption.doubtful)
    assert "No audit shows that 90%" in kacap("export photos --audited 0.9", exit_code=1).stderr
    result = judge_all().result(0.99)
    assert (result.low, result.high, result.threshold) == (40 / 41, 40 / 41, 0.3)
    draw("photos/new.png", (1, 2, 3))
    assert "does not cover 1 image" in kacap("audit photos").stderr
    assert "no audit covers 1" in kacap("export photos --audited 0.99 --out passed.csv").stderr
    assert {row["image"] for row in rows_of("passed.csv")} == {f"photos/{n}.png" for n in range(40)}
    assert "No audit covers" in kacap("export photos --audited 0.9 --prefix The --out other.csv", exit_code=1).stderr
    with pytest.raises(DataError, match="and not 90"):
        Workspace().export("photos", audited=90)


def test_mending_or_removing_what_was_drawn_does_not_raise_the_bound():
    audit = Workspace().audit("photos")
    wrong, gone, after = audit.draw(3)
    audit.judge(wrong, False)
    Workspace().teach(wrong.path, caption="Mended.")
    gone.path.unlink()
    audit = Workspace().audit("photos")
    assert audit.draw() == [after]
    assert (audit.result().captions, audit.result().judged, audit.result().usable) == (41, 2, 0)


def test_images_that_go_before_they_are_drawn_are_left_out(photos):
    audit = Workspace().audit("photos")
    Path("photos").rename("unplugged")
    with pytest.raises(ImageError, match="photos is missing"):
        audit.draw()
    Path("unplugged").rename("photos")
    photos[0].unlink()
    draw(photos[1], (200, 1, 1))
    assert judge_all().result().bound == "Every caption was judged, and 38 of 39 are usable."


def test_a_new_version_outdates_an_audit_and_a_rollback_brings_it_back(kacap):
    judge_all()
    kacap("teach a.png --caption 'Red.'")
    kacap("update")
    assert "outdated: it is of the captions that version 0 wrote" in kacap("audit photos", exit_code=1).stdout
    assert "is outdated" in kacap("audit photos --out sample.csv", exit_code=1).stderr
    assert "have not been audited" in kacap("export photos --audited 0.5", exit_code=1).stderr
    again, _ = answering("n", "audit photos --restart --json")
    assert (again["version"], again["judged"], again["outdated"]) == (1, 1, False)
    kacap("rollback")
    assert "40 of 41 are usable" in kacap("audit photos").stdout


@pytest.mark.parametrize(("text", "message"), [("{", "is damaged"), ('{"format": 2}', "upgrade kacap")])
@pytest.mark.parametrize("name", ["1.json", "1.verdicts"])
def test_a_record_that_cannot_be_read_is_named_and_left(kacap, name, text, message):
    answering("y")
    (file := Path(".kacap/audits", name)).write_text(text)
    assert message in kacap("audit photos", exit_code=1).stderr
    assert file.read_text() == text
