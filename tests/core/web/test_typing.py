"""The caret, pastes, double clicks, input methods and the Mac's keys."""

import re
import threading

import pytest
from browsing import KEY, PATIENCE, READING, Network, answer, rewrite, said, showing
from playwright.sync_api import expect

from pyro_kacap import Captioner
from pyro_kacap.progress import words_listener

SHEETS = '<meta charset="utf-8"><google-sheets-html-origin><table><tbody><tr><td>{}</td></tr></tbody></table>'
# What is done in turn, and the keywords that come of it. A list is pasted, as text and perhaps HTML; a string is typed.
PASTES = [
    ([["heron\nmarsh\n"], "reeds"], "heron, marsh, reeds"),
    ([["heron\r\n"], ["marsh\r\n"]], "heron, marsh"),
    ([["heron"], ["marsh"], "es"], "heron, marshes"),
    ([["heron", SHEETS.format("heron")], "marsh"], "heron, marsh"),
    ([["heron\tSmith, John", SHEETS.format("heron</td><td>Smith, John")]], 'heron, "Smith, John"'),
    (["grey ", ["heron"]], "grey heron"),
    (["dog", ["heron, marsh\n"]], "dog, heron, marsh"),
    ([['"Smith, John"\n"heron"\n"the ""Hamlet"" set"\n']], '"Smith, John", heron, the "Hamlet" set'),
    ([['"Smith, John","heron",marsh']], '"Smith, John", heron, marsh'),
    ([["“Smith, John”"]], '"Smith, John"'),
    ([['"heron\nmarsh"\n']], "heron, marsh"),
    ([["• heron\n- marsh\n* reeds\n-5 °C"]], "heron, marsh, reeds, -5 °C"),
    ([["1.\theron\n2) marsh\n3.5 cm\n747"]], "heron, marsh, 3.5 cm, 747"),
]


@pytest.fixture
def page(page):
    showing(page, "0.png")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    return page


def paste(page, text, html=None):
    page.evaluate(
        """(flavours) => navigator.clipboard.write([new ClipboardItem(Object.fromEntries(
            Object.entries(flavours).map(([type, text]) => [type, new Blob([text], {type})])))])""",
        {"text/plain": text} | ({"text/html": html} if html else {}),
    )
    page.keyboard.press("ControlOrMeta+V")


def test_pastes_give_separate_keywords_and_can_be_undone(page, workspace):
    box = page.locator("#keywords")
    for steps, expected in PASTES:
        box.fill("")
        for step in steps:
            page.keyboard.type(step) if isinstance(step, str) else paste(page, *step)
        expect(box).to_have_value(expected)
    box.fill("dog")
    paste(page, "heron\nmarsh")
    page.keyboard.press("ControlOrMeta+Z")
    expect(box).to_have_value("dog")
    paste(page, "Polish, polish\n")
    page.keyboard.press("Shift+Enter")
    assert said(workspace, page)["0.png"][0] == ("dog", "Polish")
    expect(page.locator("#notice")).to_have_text("Saved for 0.png: keywords: dog, Polish")


def test_the_caret_never_lands_inside_a_word(page):
    keys, caption, captions = page.keyboard, page.locator("#caption"), Network(page, "**/caption")
    keys.insert_text("yellow belly, marsh")
    keys.press("Tab")
    captions.restore()
    expect(caption).to_have_value(re.compile("marsh"))
    arrived = caption.input_value()
    keys.type(" at dusk")
    assert caption.input_value() == f"{arrived} at dusk"


def test_keywords_stay_apart_and_on_the_image_that_they_were_typed_for(page, server, workspace):
    keys, box = page.keyboard, page.locator("#keywords")
    keys.type("beach")
    keys.press("Shift+Enter")
    showing(page, "1.png")
    keys.press(f"{KEY}+B")
    keys.type("sand")
    expect(box).to_have_value("beach, sand")
    server.stop()
    while page.locator("#name").inner_text():
        keys.press("Shift+Enter" if box.input_value() else f"{KEY}+S")
    for word in ("dune", "reeds"):
        keys.type(word)
        keys.press("Enter")
        expect(page.locator("#notice")).to_contain_text(f"“{word}” was left out")
    server.start()
    expect(page.locator("#name")).not_to_be_empty()
    expect(box).to_have_value("")
    assert said(workspace, page) == {"0.png": (("beach", "sand"), None)}


def test_a_double_click_acts_once_and_an_undo_can_be_redone(page, workspace):
    answer(page, "First.", "1.png")
    answer(page, "Second.", "2.png")
    page.locator("#skip").dblclick(delay=50)
    showing(page, "3.png")
    page.locator("#undo").dblclick(delay=50)
    assert said(workspace, page) == {"0.png": ((), "First.")}
    page.keyboard.press(f"{KEY}+I")
    assert said(workspace, page) == {"0.png": ((), "First."), "1.png": ((), "Second.")}
    expect(page.locator("#redo")).to_be_hidden()
    page.keyboard.press(f"{KEY}+U")
    assert said(workspace, page).keys() == {"0.png"}


def test_closing_the_tab_with_unsaved_typing_warns(page, workspace):
    def warns():
        return page.evaluate("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")

    assert not warns()
    rewrite(page, "Typed.")
    assert warns()
    page.keyboard.press("Enter")
    said(workspace, page)
    assert not warns()


def test_an_input_methods_word_is_never_cut_and_its_enter_is_no_answer(page, workspace, folder):
    workspace.teach(folder / "0.png", keywords="MRI")
    box, browser = page.locator("#keywords"), page.context.new_cdp_session(page)
    expect(box).to_have_value("MRI")
    for text in ("し", "しゅよ", "しゅよう"):
        with page.expect_response("**/caption"):
            browser.send(
                "Input.imeSetComposition", {"text": text, "selectionStart": len(text), "selectionEnd": len(text)}
            )
    browser.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": "Enter", "windowsVirtualKeyCode": 229})
    browser.send("Input.insertText", {"text": "腫瘍"})
    expect(box).to_have_value("MRI, 腫瘍")
    expect(page.locator("#name")).to_have_text("0.png")


def test_on_a_mac_control_gives_the_commands_and_option_types_letters(page):
    page.add_init_script("Object.defineProperty(navigator, 'platform', {value: 'MacIntel'})")
    page.reload()
    showing(page, "0.png")
    expect(page.locator("#skip")).to_contain_text("Ctrl+S")
    for key in ({"key": "ß", "altKey": True}, {"key": "s", "metaKey": True}):
        event = key | {"code": "KeyS", "bubbles": True, "cancelable": True}
        assert page.evaluate("(event) => keywords.dispatchEvent(new KeyboardEvent('keydown', event))", event)
    expect(page.locator("#name")).to_have_text("0.png")
    page.keyboard.press("Control+S")
    expect(page.locator("#name")).to_have_text("1.png")


@pytest.mark.parametrize("model", ["vlm"], indirect=True)
def test_first_words_show_while_the_rest_is_written_and_cannot_be_taught(page, workspace, monkeypatch):
    showing(page, "0.png")
    preview, go_on = Captioner.preview, threading.Event()

    def slowly(*given, **options):
        words_listener.get()("Zorblax in")
        go_on.wait(PATIENCE)
        return preview(*given, **options)

    monkeypatch.setattr(Captioner, "preview", slowly)
    page.keyboard.insert_text("zorblax")
    expect(page.locator("#caption")).to_have_value("Zorblax in")
    expect(page.locator("#origin")).to_contain_text("still being written")
    page.wait_for_timeout(READING)
    page.keyboard.press("Enter")
    go_on.set()
    expect(page.locator("#origin")).to_contain_text("Tab to edit it")
    assert all(caption is None for _, caption in said(workspace).values())


@pytest.mark.parametrize("model", ["vlm"], indirect=True)
def test_the_next_image_is_offered_the_words_just_given(page, workspace):
    showing(page, "0.png")
    answer(page, "A zorblax.", "1.png")
    said(workspace, page)
    page.keyboard.press(f"{KEY}+S")
    expect(page.locator("#name")).to_have_text("2.png")
    expect(page.locator("#chips")).to_contain_text("zorblax")
