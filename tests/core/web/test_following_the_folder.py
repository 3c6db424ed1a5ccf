"""An answer belongs to an image's pixels, whatever happens to the folder behind the page."""

import io
import shutil
from pathlib import Path

import pytest
from browsing import KEY, Network, answer, card, correct, in_gallery, rewrite, said, showing, swap
from PIL import Image
from playwright.sync_api import expect
from toy_world import balls, write_records

from pyro_kacap import Gallery, MissingImageError
from pyro_kacap.data import find_images
from pyro_kacap.workspace.gallery import watch


def exported(workspace, folder):
    workspace.export(folder, reviewed=True, out=(out := folder.parent / "out"))
    return {file.stem: file.read_text().strip() for file in out.glob("*.txt")}


def test_typing_an_answer_and_its_undo_stay_with_the_pixels_when_names_are_swapped(page, workspace, folder):
    in_gallery(page)
    own = page.locator("#" + card(page, "0.png").get_attribute("id"))
    own.locator("textarea").fill("Of the MRI.")
    states = Network(page, "**/api/state")
    swap(folder / "0.png", folder / "1.png")
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("Saved for 1.png")
    states.restore()
    expect(own.locator("label")).to_have_text("1.png")
    assert exported(workspace, folder) == {"1": "Of the MRI."}
    swap(folder / "1.png", folder / "2.png")
    page.keyboard.press(f"{KEY}+U")
    assert said(workspace, page) == {}
    expect(own.locator("label")).to_have_text("2.png")
    expect(own.locator("textarea")).to_have_value("Of the MRI.")


def test_files_come_and_go_and_no_answer_is_lost(page, workspace, folder):
    showing(page, "0.png")
    answer(page, "First.", "1.png")
    saves = Network(page, "**/api/feedback?*")
    answer(page, "Second.", "2.png")
    rewrite(page, "Third.")
    (folder / "sub").mkdir()
    for old, new in {"0.png": "sub/first.png", "1.png": "second.png", "2.png": "../away.png"}.items():
        (folder / old).rename(folder / new)
    (folder / "3.png").unlink()
    balls(1, seed=0)[0][0].save(folder / "new.png")
    expect(page.locator("#counts")).to_contain_text("7 images")
    expect(page.locator("#warnings")).to_contain_text("no longer in the folder")
    saves.restore()
    page.keyboard.press("Enter")
    expect(page.locator("#unsaved")).to_contain_text("saved when the file is back")
    showing(page, "4.png")
    (folder / "../away.png").rename(folder / "third.png")
    assert said(workspace, page) == {f"{text.lower()}png": ((), text) for text in ("First.", "Second.", "Third.")}
    expect(card(in_gallery(page), "new.png")).to_be_visible()
    page.keyboard.press(f"{KEY}+X")
    expect(page.locator("#outcome")).to_contain_text("Exported 8 captions")
    assert (folder / "sub/first.txt").read_text() == "First.\n"


def test_copies_are_one_image_with_one_caption(page, workspace, folder):
    shutil.copy(folder / "0.png", folder / "copy.png")
    expect(page.locator("#counts")).to_contain_text("8 images in 9 files ·")
    expect(page.locator("#name")).to_have_text("0.png (and its copy copy.png)")
    page.keyboard.press(f"{KEY}+G")
    page.keyboard.type("copy")
    expect(page.locator("#range")).to_contain_text("of 1 image")
    correct(page, "0.png", "Of both.")
    expect(card(page, "0.png")).to_contain_text("its copy: copy.png")
    expect(page.locator("#counts")).to_contain_text("1 taught")
    assert exported(workspace, folder) == {"0": "Of both.", "copy": "Of both."}


def test_paging_skips_no_image_and_keeps_the_selection_and_the_place(page, workspace, folder):
    write_records(folder / "more", balls(52, seed=7))
    in_gallery(page, 60)
    page.locator("#search").fill("lies")
    page.wait_for_timeout(300)
    seen = set(page.locator("#cards label").all_inner_texts())
    for name in ("0.png", "1.png", "2.png"):
        correct(page, name, "No longer found.")
    card(page, "more/11.png").locator("input").check()
    page.locator("#search").focus()
    page.mouse.move(0, 0)
    expect(page.locator("#cards .card")).to_have_count(45)
    page.evaluate("document.querySelector('main').scrollTop = 9999")
    page.locator("#later").click()
    expect(page.locator("#range")).to_contain_text("46–57 of 57")
    assert len(seen | set(page.locator("#cards label").all_inner_texts())) == 60
    assert page.evaluate("document.querySelector('main').scrollTop") == 0
    page.evaluate("document.querySelector('main').scrollTop = 150")
    page.wait_for_timeout(100)
    page.reload()
    expect(page.locator("#range")).to_contain_text("46–57 of 57")
    page.wait_for_function("() => document.querySelector('main').scrollTop === 150")
    page.get_by_role("button", name="Accept 1 selected, 1 not on this page").click()
    assert len(said(workspace, page)) == 4


@pytest.mark.parametrize("few", [1_000, 0])
def test_a_gallery_lists_what_find_images_does_after_any_change(workspace, folder, monkeypatch, few):
    monkeypatch.setattr(watch, "_FEW", few)  # with none, it follows as in a huge folder
    gallery = Gallery(workspace, folder)
    first, second = (gallery.named(f"{n}.png").id for n in (0, 1))
    write_records(folder / "a" / "b", balls(2, seed=0))
    for name in ("a.png", ".hidden.png", "@eaDir/0.png", "2_mask.png", "no suffix"):
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(folder / "a/b/0.png", folder / name)
    swap(folder / "0.png", folder / "1.png")
    assert gallery.paths() == list(find_images([folder]))
    assert [gallery[first].name, gallery[second].name] == ["1.png", "0.png"]
    assert Image.open(io.BytesIO(gallery.jpeg(first, 16))).getpixel((8, 8))[1] > 150  # yellow, as the MRI is
    shutil.rmtree(folder / "a")
    Image.new("RGB", (24, 24)).save(folder / "1.png")
    assert gallery.paths() == list(find_images([folder]))
    with pytest.raises(MissingImageError):
        gallery.revise(first, ("", None), ("", "Of pixels that are gone."))


def test_a_taught_image_is_exported_from_its_new_name_and_can_be_untaught_without_its_file(workspace, folder):
    gallery = Gallery(workspace, folder)
    image = gallery.revise(gallery.named("0.png").id, ("", None), ("", "Mine."))
    (folder / "0.png").rename(folder / "moved.png")
    gallery.status()
    assert Path(workspace.feedback()[0].image).name == "moved.png"
    (folder / "moved.png").unlink()
    assert gallery.revise(image.id, ("", "Mine."), ("", None)).feedback is None
    assert workspace.feedback() == []
