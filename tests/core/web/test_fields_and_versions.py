"""A field's name is only its label, a button acts on the version that it names, and counts say what a person did."""

import os
import time

import pytest
from browsing import KEY, answer, card, correct, in_gallery, said, showing
from click.testing import CliRunner
from playwright.sync_api import expect

from pyro_kacap.cli import main
from pyro_kacap.learning.update import stages

pytestmark = pytest.mark.parametrize("model", ["mc3", "vlm"], indirect=True)


@pytest.fixture
def learn(server, workspace, monkeypatch):
    """With the server stopped, since Pyro's handlers are global to this process."""
    monkeypatch.setattr(stages, "planned_steps", lambda *_: 30)

    def learn():
        server.stop()
        workspace.update(force=True)
        server.start()

    return learn


def choose(page, name):
    page.keyboard.press(f"{KEY}+K")
    page.locator("#field-name").fill(name)
    page.keyboard.press("Enter")
    expect(page.locator("#to-field")).to_contain_text(f"Field: {name}")


def rename(page, old, new):
    page.keyboard.press(f"{KEY}+K")
    page.locator("#old-name").select_option(old)
    page.locator("#new-name").fill(new)
    page.keyboard.press("Enter")


def names(workspace):
    return {item.field for item in workspace.feedback()} | {field.name for field in workspace.fields()}


def test_a_field_stays_one_through_renames_undos_restarts_and_rollbacks(page, server, workspace, folder, learn):
    keys, chosen = page.keyboard, page.locator("#to-field")
    showing(page, "0.png")
    choose(page, "scans")
    answer(page, "A hot dog.", "1.png")
    said(workspace, page)
    listed = CliRunner().invoke(main, ["fields", "list", "--workspace", str(workspace.folder)]).stdout
    assert listed.startswith("scans\t") and "not yet learned" in listed
    learn()
    assert server.backend.gallery.field == "scans"
    keys.press(f"{KEY}+B")
    answer(page, "A red ball.", "1.png")
    said(workspace, page)
    rename(page, "scans", "radiology")
    expect(chosen).to_contain_text("radiology")
    keys.press(f"{KEY}+U")
    said(workspace, page)
    assert names(workspace) == {"radiology"}

    server.stop()
    keys.press(f"{KEY}+S")
    page.locator("#caption").fill("Sent after a rename by command.")
    keys.press("Enter")
    workspace.rename_field("radiology", "images")
    server.start()
    assert len(said(workspace, page)) == 2
    assert names(workspace) == {"images"}
    workspace.rollback(2)
    expect(chosen).to_contain_text("scans")
    assert names(workspace) == {"scans"}
    workspace.rollback(1)
    workspace.rename_field("scans", "renamed while unlearned")
    workspace.rollback(2)
    assert names(workspace) == {"scans"}

    workspace.teach(folder / "5.png", caption="A dog.", field="other")
    expect(page.locator("#learn")).to_contain_text(f"Learn from {workspace.status().pending}")
    for button, left in (("Cancel", {"scans", "other"}), ("Make them one", {"scans"})):
        rename(page, "other", "scans") if button == "Cancel" else page.locator("#new-name").press("Enter")
        page.locator("#confirm").get_by_role("button", name=button).click()
        expect(page.locator("#field")).to_be_visible(visible=button == "Cancel")
        assert names(workspace) == left


def test_a_replacement_changes_only_the_word_and_the_counts_say_what_was_done(page, workspace, folder, learn):
    (folder / "2.txt").write_text("Somebody's own sentence.")
    in_gallery(page)
    correct(page, "0.png", "A hot dog.")
    correct(page, "1.png", "A red dog.")
    expect(card(page, "2.png")).to_contain_text("from a file")
    card(page, "2.png").get_by_role("button", name="Accept").click()
    said(workspace, page)
    learn()
    expect(page.locator("#counts")).to_contain_text("8 images · 3 taught (2 corrected, 1 accepted) · version 2")

    workspace.export(folder / "0.png")
    (edited := folder / "0.txt").write_text("A hot dog on the sand.")
    os.utime(edited, (time.time(),) * 2)
    text, before = card(page, "0.png").locator("textarea"), workspace.feedback()
    lesson = workspace.load()._posterior.fields[1].lesson.captions
    expect(text).to_have_value("A hot dog on the sand.")
    choose(page, "another")
    page.keyboard.press(f"{KEY}+P")
    page.locator("#find").fill("sand")
    page.locator("#replace-with").fill("snow")
    page.get_by_role("button", name="Replace in 1 caption").dblclick(delay=50)
    expect(text).to_have_value("A hot dog on the snow.")
    assert said(workspace, page)["0.png"][1] == "A hot dog on the snow."
    assert [item.field for item in workspace.feedback()] == [None] * 3
    page.keyboard.press(f"{KEY}+U")
    said(workspace, page)
    expect(text).to_have_value("A hot dog on the sand.")
    for now, then in zip(workspace.feedback(), before, strict=True):
        assert vars(now) | {"revision": 0} == vars(then) | {"revision": 0}
    assert workspace.load()._posterior.fields[1].lesson.captions == lesson


def test_each_version_is_described_and_a_button_acts_on_the_one_it_names_or_refuses(page, workspace):
    keys, counts = page.keyboard, page.locator("#counts")
    workspace.set_field("scans", max_chars=90)
    workspace.rename_field("scans", "radiology")
    workspace.rollback(2)
    keys.press(f"{KEY}+C")
    expect(page.locator("#versions li").first).to_contain_text("Version 3: renamed the field scans to radiology")
    expect(page.locator("#rollback")).to_contain_text("Roll back to version 1")
    keys.press(f"{KEY}+R")
    keys.press("Enter")
    page.get_by_role("button", name="Return to version 2").click()
    expect(counts).to_contain_text("version 2")
    page.get_by_role("button", name="Use version 3").click()
    workspace.set_field("scans", max_chars=80)
    expect(counts).to_contain_text("version 4")
    keys.press("Enter")
    expect(page.locator("#notice")).to_contain_text("Version 4 has become current since")
    page.get_by_role("button", name="Use version 3").click()
    keys.press("Enter")
    expect(counts).to_contain_text("version 3")
