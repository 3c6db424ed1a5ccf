"""Marked words and their mending, doubted captions, the search in pictures, a catalogue's facts, and the audit."""

import re

import pytest
from browsing import KEY, card, in_gallery, said, showing
from playwright.sync_api import expect
from toy_world import balls, write_records

from pyro_kacap.decoding.support import Judge

BALLS = balls(8, seed=4)
WRONG = BALLS[0][1].replace("red", "blue")
pytestmark = pytest.mark.usefixtures("even_match")


@pytest.fixture
def folder(tmp_path):
    write_records(tmp_path / "balls", BALLS)
    (tmp_path / "balls" / "0.txt").write_text(WRONG)
    return tmp_path / "balls"


def unnamed(page):
    """The controls on view that a screen reader has no name for."""
    return re.findall(
        r"- (?:button|checkbox|combobox|\w+box|spinbutton|img)(?! \").*", page.locator("body").aria_snapshot()
    )


def test_a_wrong_word_is_mended_and_accepted_in_three_key_presses(page, workspace):
    showing(page, "0.png")
    expect(page.locator("#legend")).to_contain_text("Doubtful (wavy line): blue")
    expect(page.locator("#length")).to_have_text(f"{len(WRONG)} characters")
    page.keyboard.press(f"{KEY}+W")
    expect(page.locator("#mend-options button").first).to_be_focused()
    expect(page.locator("#mend-options")).to_contain_text("Remove: A ball lies on the snow.")
    assert unnamed(page) == []
    page.keyboard.press("1")
    page.keyboard.press("Enter")
    assert said(workspace, page) == {"0.png": (("red",), BALLS[0][1])}


def test_the_gallery_lists_doubted_captions_and_they_are_mended_by_mouse(page, workspace, folder, monkeypatch):
    # The toy SigLIP is random. The real one matches a scan's caption with a ball this badly.
    monkeypatch.setattr(Judge, "_matches", lambda _, texts, alone: [-0.05 if "MRI" in t else 0.05 for t in texts])
    (folder / "1.txt").write_text(BALLS[1][1])
    (folder / "2.txt").write_text("Axial MRI shows a lesion.")
    in_gallery(page).locator("#status").select_option("doubted")
    expect(page.locator("#cards label")).to_have_text(["2.png"])
    expect(card(page, "2.png")).to_contain_text("the model doubts it")
    page.locator("#status").select_option("file")
    expect(card(page, "0.png").locator(".doubt").first).to_have_text("blue")
    expect(card(page, "0.png")).to_contain_text("Doubtful (wavy line): blue")
    assert unnamed(page) == []
    page.get_by_role("button", name="Next marked word").click()
    page.get_by_role("button", name="Remove:").first.click()
    card(page, "0.png").get_by_role("button", name="Accept").click()
    assert said(workspace, page) == {"0.png": ((), "A ball lies on the snow.")}


def test_the_gallery_finds_pictures_by_what_they_show(page, workspace, folder):
    expected = [match.image.name for match in workspace.search("zebra", folder).matches]
    in_gallery(page).keyboard.type("zebra")
    page.get_by_role("button", name="Look for it in the pictures").click()
    expect(page.locator("#cards label")).to_have_text(expected)
    assert expected != sorted(expected)


@pytest.mark.parametrize("model", ["vlm"], indirect=True)
def test_the_catalogues_facts_and_the_limit_are_shown(folder, workspace, request):
    (table := folder.parent / "catalogue.csv").write_text("image,maker\nballs/0.png,<b>Morisot</b>\n")
    list(workspace.caption(folder, keywords_file=table, facts="maker"))
    page = request.getfixturevalue("page")
    expect(page.locator("#facts")).to_have_text("maker<b>Morisot</b>")
    page.keyboard.press(f"{KEY}+K")
    page.locator("#max-chars").fill("20")
    page.keyboard.press("Enter")
    expect(page.locator("#length")).to_have_text(f"{len(WRONG)} / 20 characters: too long")


def test_an_audit_takes_a_key_for_each_verdict_and_exports_what_passed(page, workspace, folder):
    def judge(key, bound):
        expect(page.locator("#audit-picture img")).to_have_js_property("naturalWidth", 24)
        page.wait_for_timeout(350)
        page.keyboard.press(key)
        expect(page.locator("#bound")).to_contain_text(bound)

    page.keyboard.press(f"{KEY}+V")
    judge("n", "(0 of the 1 that were judged)")
    assert unnamed(page) == []
    expect(page.locator("#export-passed")).to_be_disabled()
    page.keyboard.press("u")
    expect(page.locator("#bound")).to_contain_text("None of these 7 captions")
    for number in range(1, 8):
        judge("y", f"({number} of the {number} that" if number < 7 else "7 of 7 are usable")
    assert workspace.audit(folder).result().judged == 7
    page.keyboard.press(f"{KEY}+X")
    expect(page.locator("#outcome")).to_contain_text("the model's: 7")
