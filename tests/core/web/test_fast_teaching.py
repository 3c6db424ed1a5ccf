"""Teaching at an annotator's pace, over a network that delays, drops and reorders."""

import re
import shutil

import pytest
from browsing import KEY, READING, Network, answer, rewrite, said, showing, until
from playwright.sync_api import expect


@pytest.fixture
def page(page):
    showing(page, "0.png")
    return page


@pytest.mark.parametrize("slow", ["**/caption", "**/api/**"])
def test_enter_before_the_caption_stores_the_keywords_alone_and_moves_on(page, workspace, slow):
    network = Network(page, slow)
    for keywords in ("grass", "child", "dog"):
        page.keyboard.type(keywords)
        expect(page.locator("#origin")).not_to_contain_text("Tab to edit")
        page.keyboard.press("Enter")
        expect(page.locator("#keywords")).to_have_value("")
    page.keyboard.type("cat")  # with everything held, no further image has come
    network.restore()
    showing(page, "3.png")
    expect(page.locator("#keywords")).to_have_value("cat")
    assert said(workspace, page) == {f"{n}.png": ((word,), None) for n, word in enumerate(["grass", "child", "dog"])}
    expect(page.locator("#notice")).to_contain_text("you had not seen it")


def test_a_caption_is_not_stored_if_it_or_its_picture_came_with_the_key(page, workspace):
    page.keyboard.type("grass")
    page.evaluate("""new MutationObserver((_, observer) => {
        if (!caption.value.toLowerCase().includes("zz")) return;
        observer.disconnect();
        accept.click();
    }).observe(marks, {childList: true})""")
    pictures = Network(page, "**/pixels*")
    page.keyboard.insert_text(", zz")
    showing(page, "1.png")
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("Nothing was saved for 1.png")
    assert said(workspace, page) == {"0.png": (("grass", "zz"), None)}
    pictures.restore()
    page.keyboard.type("a")
    expect(page.locator("#notice")).to_be_empty()


def test_a_double_press_is_one_answer_and_the_button_keeps_still(page, workspace):
    seen, place = page.locator("#caption").input_value(), page.locator("#accept").bounding_box()
    page.locator("#accept").dblclick(delay=100)
    showing(page, "1.png")
    page.evaluate("accept.click(); setTimeout(() => accept.click(), 400)")
    showing(page, "2.png")
    assert said(workspace, page).keys() == {"0.png", "1.png"}
    assert said(workspace)["0.png"] == ((), seen)
    page.keyboard.type("a very long keyword, " * 3)
    rewrite(page, "Long. " * 80)
    assert page.locator("#accept").bounding_box() == place
    page.keyboard.press("Enter")
    expect(page.locator("#counts")).to_contain_text("3 taught (1 corrected, 2 accepted)")


def test_typing_outlasts_a_save_and_going_back_and_undo(page, workspace):
    keys, keywords, saves = page.keyboard, page.locator("#keywords"), Network(page, "**/api/feedback?*")
    answer(page, "First.", "1.png")
    keys.type("kept")
    saves.restore()
    assert said(workspace, page) == {"0.png": ((), "First.")}
    for key in "BU":
        expect(keywords).to_have_value("kept")
        keys.press(f"{KEY}+{key}")
        showing(page, "0.png")
        keys.press("Enter" if key == "U" else f"{KEY}+S")
        showing(page, "1.png")
    expect(keywords).to_have_value("kept")
    assert said(workspace, page) == {"0.png": ((), "First.")}


def test_a_chosen_caption_stays_when_the_checked_answer_comes(page, workspace):
    caption, captions = page.locator("#caption"), Network(page, "**/caption")
    page.keyboard.insert_text("snow")
    captions.next().continue_()
    expect(page.locator("#origin")).to_contain_text("provisional: still being checked")
    first = caption.input_value()
    page.keyboard.press("ArrowDown")
    chosen = caption.input_value()
    with page.expect_response("**/caption"):
        late = captions.next()
        late.fulfill(json=late.fetch().json() | {"text": "Another.", "words": [], "alternatives": []})
    expect(page.locator("#alternatives")).to_contain_text("Another.")
    page.keyboard.press("Enter")
    assert said(workspace, page)["0.png"][1] == chosen != first


def test_an_answer_to_older_keywords_is_cancelled_and_a_late_one_stays_selected(page):
    keys, caption, captions, cancelled = page.keyboard, page.locator("#caption"), Network(page, "**/caption"), []
    page.on("requestfailed", lambda request: cancelled.append(request.post_data_json["keywords"]))
    keys.type("Z")
    captions.next()
    keys.type("Q")
    until(page, lambda: cancelled)
    assert cancelled == ["Z"]
    keys.press("Tab")
    keys.press("ControlOrMeta+A")
    captions.next().continue_()
    expect(caption).to_have_value(re.compile("ZQ"))
    keys.type("Mine.")
    assert caption.input_value() == "Mine."


def test_a_pasted_column_gives_a_keyword_for_each_line_and_an_input_method_keeps_its_enter(page, workspace):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate(r"navigator.clipboard.writeText('wet sand\r\n7\r\n8\tball\r\n')")
    page.keyboard.type("dog")
    page.keyboard.press("ControlOrMeta+V")
    page.locator("#keywords").dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
    expect(page.locator("#name")).to_have_text("0.png")
    page.keyboard.press("Shift+Enter")
    assert said(workspace, page) == {"0.png": (("dog", "wet sand", "7", "8", "ball"), None)}


def test_it_says_what_keywords_alone_keep_and_what_a_caption_lacks(page, workspace):
    keys, notice = page.keyboard, page.locator("#notice")
    keys.type("lesion")
    rewrite(page, "A scan.")
    expect(page.locator("#warnings")).to_contain_text("The caption lacks: lesion")
    keys.press("Enter")
    expect(notice).to_contain_text("The caption lacks: lesion")
    keys.press(f"{KEY}+B")
    rewrite(page, "A lesion.")
    expect(page.locator("#fate")).to_contain_text(
        "correction will be left out. The earlier caption will be kept: “A scan.”"
    )
    keys.press("Shift+Enter")
    expect(notice).to_contain_text("correction was left out. The earlier caption was kept")
    assert said(workspace, page) == {"0.png": (("lesion",), "A scan.")}
    keys.press(f"{KEY}+B")
    expect(page.locator("#alternatives")).to_contain_text("A lesion.")


def test_after_undo_the_screen_equals_the_store_also_past_the_last_image(page, workspace):
    keys, caption = page.keyboard, page.locator("#caption")
    answer(page, "First.", "1.png")
    keys.press(f"{KEY}+B")
    answer(page, "Second.", "1.png")
    keys.press(f"{KEY}+U")
    assert said(workspace, page) == {"0.png": ((), "First.")}
    expect(caption).to_have_value("First.")
    expect(page.locator("#saved")).to_have_text("✓ saved")
    for number in range(1, 8):
        keys.press(f"{KEY}+S")
        expect(page.locator("#name")).to_have_text(f"{number}.png")
    rewrite(page, "Last.")
    keys.press("Enter")
    expect(page.locator("#finished")).to_be_visible()
    keys.press(f"{KEY}+U")
    showing(page, "7.png")
    expect(page.locator("#saved")).to_have_text("typed, not saved")
    assert said(workspace, page) == {"0.png": ((), "First.")}


def test_an_answer_waits_for_a_server_that_is_down(page, server, workspace):
    keys, unsaved = page.keyboard, page.locator("#unsaved")
    answer(page, "First.", "1.png")
    said(workspace, page)
    server.stop()
    rewrite(page, "Second.")
    keys.press("Enter")
    expect(unsaved).to_contain_text("Not saved for 1.png: “Second.”")
    expect(page.locator("#problem")).to_contain_text("kacap serve")
    for name, text in (("1.png", "Second."), ("0.png", "First.")):
        keys.press(f"{KEY}+B")
        expect(page.locator("#name")).to_have_text(name)
        expect(page.locator("#caption")).to_have_value(text)
    server.start()
    assert said(workspace, page) == {"0.png": ((), "First."), "1.png": ((), "Second.")}
    expect(page.locator("#footer")).not_to_contain_text(re.compile("Not saved|kacap serve"))
    expect(page.locator("#warnings")).not_to_contain_text("did not answer")
    answer(page, "Third.", "2.png")
    assert said(workspace, page)["0.png"] == ((), "Third.")


def test_an_unsent_answer_never_lands_on_an_image_of_that_name_in_another_folder(page, server, workspace, folder):
    shutil.copytree(folder, other := folder.with_name("other"))
    server.stop()
    rewrite(page, "Of the first folder.")
    page.keyboard.press("Enter")
    server.folder = other
    server.start()
    expect(page.locator("#notice")).to_contain_text("keeps 1 unsaved change")
    assert said(workspace, page) == {}
    server.stop()
    server.folder = folder
    server.start()
    expect(page.locator("#notice")).to_contain_text("Saved for 0.png")
    assert workspace.feedback()[0].image == str(folder / "0.png")


def test_a_save_whose_reply_is_lost_is_recognised_even_after_a_reload(page, workspace):
    saves = Network(page, "**/api/feedback?*")
    answer(page, "Once.", "1.png")
    lost = saves.next()
    lost.fetch()
    lost.abort()
    expect(page.locator("#unsaved")).to_contain_text("Once.")
    page.reload()
    saves.restore()
    expect(page.locator("#notice")).to_contain_text("Saved for 0.png")
    assert [(item.caption, item.revision) for item in workspace.feedback()] == [("Once.", 1)]


def test_a_description_that_is_overtaken_by_a_save_is_not_believed(page, workspace):
    answer(page, "First.", "1.png")
    said(workspace, page)
    descriptions = Network(page, re.compile(r"/api/images/\w+\?"))
    page.keyboard.press(f"{KEY}+B")
    late = descriptions.next()
    old = late.fetch()
    answer(page, "Second.", "1.png")
    said(workspace, page)
    page.keyboard.press(f"{KEY}+B")
    late.fulfill(response=old)
    page.wait_for_timeout(READING)
    expect(page.locator("#caption")).to_have_value("Second.")


def test_a_conflict_is_in_view_in_a_narrow_window_and_enter_never_overwrites(page, workspace, folder):
    keys, unsaved = page.keyboard, page.locator("#unsaved")
    page.set_viewport_size({"width": 380, "height": 600})
    rewrite(page, "From the stale tab.")
    workspace.teach(folder / "0.png", caption="The newer one.")
    for _ in range(2):
        keys.press("Enter")
        expect(unsaved).to_contain_text("changed elsewhere, and now has “The newer one.”")
        expect(unsaved).to_be_in_viewport(ratio=1)
        keys.press(f"{KEY}+B")
        showing(page, "0.png")
        expect(page.locator("#caption")).to_have_value("From the stale tab.")
        assert said(workspace) == {"0.png": ((), "The newer one.")}
    keys.press(f"{KEY}+O")
    assert said(workspace, page) == {"0.png": ((), "From the stale tab.")}
    keys.press(f"{KEY}+U")
    assert said(workspace, page) == {"0.png": ((), "The newer one.")}
    expect(page.locator("#caption")).to_have_value("The newer one.")


def test_a_field_is_chosen_and_renamed(page, workspace):
    keys = page.keyboard
    keys.press(f"{KEY}+K")
    keys.type("scans\n")
    expect(page.locator("#to-field")).to_contain_text("Field: scans")
    answer(page, "A scan.", "1.png")
    said(workspace, page)
    assert workspace.feedback()[0].field == "scans"
    keys.press(f"{KEY}+K")
    page.locator("#new-name").fill("radiology")
    keys.press("Enter")
    expect(page.locator("#to-field")).to_contain_text("Field: radiology")
    assert workspace.feedback()[0].field == "radiology"


def test_a_limit_holds_for_now_or_is_kept_with_the_field(page, workspace):
    keys, caption = page.keyboard, page.locator("#caption")

    def limit(most):
        keys.press(f"{KEY}+K")
        page.locator("#max-chars").fill(str(most))
        keys.press("Enter")
        expect(caption).to_have_value(re.compile(f"^.{{1,{most}}}$"))

    expect(caption).to_have_value(re.compile(".{21,}"))
    limit(20)
    assert workspace.fields() == ()
    keys.press(f"{KEY}+K")
    keys.type("scans\n")
    expect(caption).to_have_value(re.compile(".{21,}"))
    limit(14)
    expect(page.locator("#notice")).to_contain_text("Kept with the field “scans”")
    assert [(field.name, field.max_chars) for field in workspace.fields()] == [("scans", 14)]
    keys.press(f"{KEY}+K")
    expect(page.locator("#max-chars")).to_have_value("14")
    page.locator("#instruction").fill("Be brief.")
    keys.press("Enter")
    expect(page.locator("#field-problem")).to_contain_text("kacap use vlm")
