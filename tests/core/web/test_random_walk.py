"""Hundreds of random keys and clicks. The store must end as the page said, with nothing unseen."""

import csv
import random
import re
from contextlib import suppress
from itertools import count

import pytest
from browsing import KEY, said, showing, swap
from PIL import Image
from playwright.sync_api import Error, expect
from toy_world import scans

STEPS = 400
# What was on screen at each answer, and each notice. They are read from the page's elements, and not from its record.
WITNESS = """
    const text = (id) => document.getElementById(id).textContent;
    const name = () => text("name").split(" ")[0];
    const look = () => onAnswer([name(), keywords.value, caption.value, picture.complete && picture.alt]);
    addEventListener("keydown", (event) => event.key === "Enter" && look(), true);
    addEventListener("click", (event) => event.target.closest("#accept, #keywords-only") && look(), true);
    addEventListener("DOMContentLoaded", () => new MutationObserver((changes) => {
        for (const change of changes) for (const node of change.addedNodes) onNotice(node.data);
    }).observe(notice, {childList: true}));
"""
TYPE_THE_SHADE = """(number) => {
    if (!picture.naturalWidth || caption.readOnly) return null;
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    canvas.drawImage(picture, 0, 0);
    caption.value = `Shade ${canvas.getImageData(0, 0, 1, 1).data[0] >> 3} typed ${number}.`;
    caption.dispatchEvent(new Event("input"));
    const typed = caption.value;
    accept.click();
    return typed;
}"""
CLAIM = re.compile(
    r"(?:Saved for|Took back the change to) (\d+\.png)(?::|, which now has) "
    r"(?:no feedback|(?:“(.*)”)?(?:, with )?(?:keywords: (.*))?)"
)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scans").mkdir()
    for number, (image, _) in enumerate(scans(60, seed=5)):
        image.save(tmp_path / "scans" / f"{number}.png")
    return tmp_path / "scans"


def parsed(keywords):
    return tuple(dict.fromkeys(filter(None, map(str.strip, (keywords or "").split(",")))))


def test_the_store_ends_as_the_page_said_over_a_bad_network(page, workspace):
    rng, keys, answers, notices, held = random.Random(0), page.keyboard, [], [], []
    page.expose_function("onAnswer", lambda screen: answers.append(screen))
    page.expose_function("onNotice", lambda text: notices.append(text))
    page.add_init_script(WITNESS)
    page.reload()
    showing(page, "0.png")
    page.route("**/api/**", lambda route: held.append((route, None)))

    def move_one(fate):
        route, reply = held.pop(rng.randrange(len(held)))
        with suppress(Error):  # the page has given the request up
            if fate == "drop":
                route.abort()
            elif reply:
                route.fulfill(response=reply)
            elif fate == "delay the reply":
                held.append((route, route.fetch()))
            else:
                route.continue_()

    def click(name):
        box = page.locator(name).bounding_box()
        page.mouse.click(box["x"] + 9, box["y"] + 9, click_count=rng.choice([1, 1, 2]))
        page.locator("#keywords").focus()

    def type_in(box, text):
        page.locator(box).focus()
        keys.type(text)

    actions = {
        lambda: type_in("#keywords", rng.choice(["red, ", "snow, ", "zorb, "])): 5,
        lambda: type_in("#caption", f"w{rng.randrange(99)} "): 2,
        lambda: keys.press("Enter"): 5,
        lambda: keys.press(rng.choice(["Shift+Enter", "ArrowDown"])): 2,
        lambda: keys.press(f"{KEY}+{rng.choice('SBBUU')}"): 4,
        lambda: click(rng.choice(["#accept", "#keywords-only", "#back", "#undo"])): 2,
        lambda: page.wait_for_timeout(rng.choice([50, 250])): 5,
    }
    for action in rng.choices(list(actions), list(actions.values()), k=STEPS):
        action()
        while held and rng.random() < 0.8:
            move_one(rng.choices(["pass", "delay the reply", "drop"], [6, 3, 1])[0])
    while held:
        move_one("pass")
    page.unroute("**/api/**")

    stored, claims = said(workspace, page), [found for text in notices if (found := CLAIM.match(text))]
    claimed = {name: (parsed(keywords), caption) for name, caption, keywords in (claim.groups() for claim in claims)}
    assert stored == {name: label for name, label in claimed.items() if any(label)}
    for name, (keywords, caption) in stored.items():
        screens = [screen[1:] for screen in answers if screen[0] == name]
        assert keywords in [parsed(typed) for typed, *_ in screens]
        assert caption is None or any(
            caption == text.strip() and (alt or re.search(r"w\d", text)) for _, text, alt in screens
        )
    assert len(claims) > 40
    assert {"Not saved yet", "Took back the", "Saved for"} <= {text[:n] for text in notices for n in (9, 13)}


def test_every_caption_stays_on_its_pixels_while_all_else_changes(page, server, workspace, folder):
    """Each caption names the colour of the picture that was on screen when it was typed."""
    rng, other, bin_ = random.Random(1), page.context.new_page(), folder.with_name("bin")
    other.goto(server.address)
    for file in folder.iterdir():
        file.unlink()
    bin_.mkdir()
    fresh = (f"{number}.png" for number in count())
    shades = iter(rng.sample(range(32), 32))

    def add():
        Image.new("RGB", (24, 24), (4 + 8 * next(shades),) * 3).save(bin_ / "new.png")
        (bin_ / "new.png").rename(folder / next(fresh))

    def some(number=1, among=folder):
        return rng.sample(sorted(among.glob("*.png")), number)

    def shade(file):
        return Image.open(file).getpixel((0, 0))[0] // 8

    def answer(tab):
        if (seen := tab.evaluate(TYPE_THE_SHADE, rng.randrange(1000))) is not None:
            typed.append(seen)

    def by_command():
        [file] = some()
        if rng.random() < 0.7 or not (items := workspace.feedback()):
            workspace.teach(
                file, caption=f"Shade {shade(file)} by command.", field=workspace.unlearned_fields().popitem()[0]
            )
        elif len(items) > 1:
            workspace.delete_feedback([rng.choice(items[1:]).id])

    def rename_field():
        [name] = workspace.unlearned_fields()
        workspace.rename_field(name, f"field {next(fresh)}")

    for _ in range(24):
        add()
    Image.new("RGB", (24, 24)).save(bin_ / "anchor.bmp")
    workspace.teach(bin_ / "anchor.bmp", keywords="anchor", field="first")  # so that the field always has an item
    server.backend.gallery.field, typed = "first", []
    for tab in (page, other):
        expect(tab.locator("#to-field")).to_contain_text("first")
    actions = {
        lambda: answer(page): 8,
        lambda: answer(other): 3,
        lambda: rng.choice([page, page, other]).keyboard.press(f"{KEY}+{rng.choice('SBBUUI')}"): 5,
        lambda: page.wait_for_timeout(120): 6,
        lambda: swap(*some(2)): 2,
        lambda: some()[0].rename(folder / next(fresh)): 2,
        lambda: some()[0].rename(bin_ / next(fresh)): 0.5,
        add: 0.3,
        by_command: 2,
        rename_field: 1,
    }
    for action in rng.choices(list(actions), list(actions.values()), k=200):
        action()
    for file in bin_.glob("*.png"):
        file.rename(folder / file.name)
    for tab in (page, other):
        while tab.locator("#saving").inner_text() != "Every answer is saved":
            tab.keyboard.press(f"{KEY}+N")  # in a conflict
            tab.wait_for_timeout(50)

    screen = page.context.new_page()
    screen.goto(f"{server.address}#gallery")
    screen.locator("#status").select_option("taught")
    expect(screen.locator("#cards .card")).to_have_count(len(workspace.feedback()) - 1)
    cards = screen.evaluate(
        "[...cards.children].map((c) => [c.querySelector('label').innerText.trim(), c.querySelector('textarea').value])"
    )
    stored = {name: caption for name, (_, caption) in said(workspace).items() if caption}
    workspace.export(folder, reviewed=True, out=(table := folder / "captions.csv"))
    rows = csv.DictReader(table.read_text("utf-8-sig").splitlines())
    assert dict(cards) == stored == {row["image"]: row["caption"] for row in rows}
    assert {name: int(caption.split()[1]) for name, caption in stored.items()} == {
        name: shade(folder / name) for name in stored
    }
    assert len(workspace.unlearned_fields()) == 1
    assert len(typed) > 15 and any("typed" in caption for caption in stored.values())
