"""Another tab, or a command, changes the feedback."""

import pytest
from browsing import KEY, Network, answer, rewrite, said, showing
from playwright.sync_api import expect


@pytest.fixture
def other(page, server):
    other = page.context.new_page()
    other.goto(server.address)
    for tab in (other, page):
        showing(tab, "0.png")
    return other


def test_dropping_mine_shows_the_other_text_and_acts_on_one_image(page, workspace, folder):
    showing(page, "0.png")
    for name, then in (("0.png", "1.png"), ("1.png", "2.png")):
        rewrite(page, "Mine.")
        workspace.teach(folder / name, caption="Theirs.")
        page.keyboard.press("Enter")
        showing(page, then)
    page.locator("#unsaved").get_by_role("button", name="Open").last.click()
    showing(page, "1.png")
    page.keyboard.type(",")
    page.get_by_role("button", name="Drop mine").last.dblclick(delay=50)
    expect(page.locator("#caption")).to_have_value("Theirs.")
    expect(page.locator("#unsaved .box")).to_have_count(1)
    showing(page, "1.png")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Replace it with mine").dblclick(delay=50)
    assert said(workspace, page) == {"0.png": ((), "Mine."), "1.png": ((), "Theirs.")}


def test_a_tab_shows_what_is_stored_now_and_goes_on_to_an_untaught_image(page, other, workspace):
    for number, text in enumerate(("First.", "Second.", "Third.")):
        answer(other, text, f"{number + 1}.png")
    expect(page.locator("#caption")).to_have_value("First.")
    expect(page.locator("#saved")).to_have_text("✓ saved")
    workspace.correct_feedback(workspace.feedback()[0].id, caption="Replaced.")
    expect(page.locator("#caption")).to_have_value("Replaced.")
    workspace.delete_feedback([workspace.feedback()[0].id])
    expect(page.locator("#saved")).to_be_empty()
    page.keyboard.press(f"{KEY}+S")
    showing(page, "3.png")
    page.keyboard.type("reeds")
    page.keyboard.press("Shift+Enter")
    assert said(workspace, page) == {"1.png": ((), "Second."), "2.png": ((), "Third."), "3.png": (("reeds",), None)}


def test_an_undo_leaves_the_same_answer_of_another_tab_alone(page, other, workspace):
    rewrite(page, "The same.")
    answer(other, "The same.", "1.png")
    said(workspace, other)
    saves = Network(page, "**/api/feedback?*")
    page.keyboard.press("Enter")
    page.keyboard.press(f"{KEY}+U")
    saves.restore()
    assert said(workspace, page) == {"0.png": ((), "The same.")}
    expect(page.locator("#notice")).to_contain_text("got that answer elsewhere first")
    expect(page.locator("#saved")).to_have_text("✓ saved")
