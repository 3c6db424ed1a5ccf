"""The gallery in a browser: correcting, replacing and exporting."""

import pytest
from browsing import BEARER, KEY, card, correct, in_gallery, said, until
from playwright.sync_api import expect


@pytest.fixture
def page(page):
    return in_gallery(page)


def test_cards_are_sorted_corrected_and_accepted_together_and_that_is_undone(page, workspace):
    page.locator("#sort").select_option("doubtful")
    card(page, "3.png").locator("textarea").fill("Typed, and kept.")
    page.reload()
    expect(page.locator("#sort")).to_have_value("doubtful")
    expect(card(page, "3.png")).to_contain_text("typed, not saved")
    images = page.request.get(f"{page.url.partition('#')[0]}api/images", headers=BEARER).json()["images"]
    by_confidence = [image["name"] for image in sorted(images, key=lambda image: image["confidence"])]
    expect(page.locator("#cards label")).to_have_text(by_confidence)
    correct(page, "5.png", "By Enter.")
    seen = card(page, "1.png").locator("textarea").input_value()
    for name in ("1.png", "3.png"):
        card(page, name).locator("input").check()
    page.keyboard.press(f"{KEY}+A")
    assert said(workspace, page) == {"5.png": ((), "By Enter."), "1.png": ((), seen), "3.png": ((), "Typed, and kept.")}
    expect(page.locator("#counts")).to_contain_text("(2 corrected, 1 accepted)")
    page.keyboard.press(f"{KEY}+U")
    assert said(workspace, page).keys() == {"5.png"}
    expect(card(page, "3.png").locator("textarea")).to_have_value("Typed, and kept.")
    expect(card(page, "1.png").locator("textarea")).to_have_value(seen)


def test_find_and_replace_stores_what_is_ticked_in_the_preview_and_is_undone(page, workspace, folder):
    texts = ["Ball on a ballroom floor.", "A red ball.", "One more ball."]
    for number, text in enumerate(texts):
        workspace.teach(folder / f"{number}.png", caption=text, keywords="Paris; x")
    before = said(workspace)
    page.keyboard.press(f"{KEY}+P")
    page.keyboard.type("ball")
    page.keyboard.press("Tab")
    page.keyboard.type("<orb>")
    expect(page.locator("#replacements ins")).to_have_text(
        ["<orb> on a ballroom floor.", "A red <orb>.", "One more <orb>."]
    )
    page.locator("#replacements input").last.uncheck()
    assert said(workspace) == before
    page.locator("#replace-apply").click()
    assert [caption for _, caption in said(workspace, page).values()] == [
        "<orb> on a ballroom floor.",
        "A red <orb>.",
        texts[2],
    ]
    expect(card(page, "1.png").locator("textarea")).to_have_value("A red <orb>.")
    page.keyboard.press(f"{KEY}+U")
    assert said(workspace, page) == before


def test_an_export_asks_before_it_replaces_or_removes_a_file(page, workspace, folder):
    def export(expected):
        page.keyboard.press(f"{KEY}+X")
        expect(outcome).to_contain_text(expected)

    def choose(button, expected):
        page.get_by_role("button", name=button).click()
        expect(outcome).to_contain_text(expected)

    outcome = page.locator("#outcome")
    (folder / "0.txt").write_text("Somebody's old sentence.")
    correct(page, "0.png", "My new sentence.")
    correct(page, "1.png", "My other sentence.")
    page.locator("#reviewed").check()
    page.locator("#scope").select_option("shown")
    page.locator("#search").fill("new")
    page.reload()
    export("over the old text in 0.txt?")
    assert (folder / "0.txt").read_text() == "Somebody's old sentence."
    choose("Replace 1 file", "Exported 1 caption")
    assert [(file.name, file.read_text()) for file in folder.glob("*.txt")] == [("0.txt", "My new sentence.\n")]

    workspace.correct_feedback(workspace.feedback()[0].id, caption="", keywords="new")
    export("Removed 1 .txt file")  # unasked, since it held nothing but the deleted caption
    assert not list(folder.glob("*.txt"))
    workspace.export(folder / "0.png")
    export("none holds a caption of yours: 0.txt")
    expect(outcome).to_contain_text("1 of those had only keywords")
    choose("Remove 1 file", "Removed 1 .txt file")
    assert not list(folder.glob("*.txt"))

    table = folder / "captions.csv"
    workspace.export(folder, out=table, reviewed=True)
    table.write_text(table.read_text("utf-8").replace("other", "edited"), "utf-8")
    page.locator("#scope").select_option("all")
    page.locator("#format").select_option("csv")
    export("What should become of captions.csv?")
    expect(outcome).not_to_contain_text("--")
    page.get_by_role("button", name="Learn from the edits").click()
    until(page, lambda: said(workspace)["1.png"] != ((), "My other sentence."))
    assert said(workspace)["1.png"] == ((), "My edited sentence.")
