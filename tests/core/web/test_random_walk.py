"""Hundreds of random keys and clicks over a bad network. The store must end as the page said, with nothing unseen."""

import random
import re
from contextlib import suppress

import pytest
from browsing import KEY, said, showing
from playwright.sync_api import Error
from toy_world import scans

STEPS = 400
# What was on screen at each answer, and each notice. They are read from the page's elements, and not from its record.
WITNESS = """
    const text = (id) => document.getElementById(id).textContent;
    const look = () => onAnswer([text("name"), keywords.value, caption.value, picture.complete && picture.alt]);
    addEventListener("keydown", (event) => event.key === "Enter" && look(), true);
    addEventListener("click", (event) => event.target.closest("#accept, #keywords-only") && look(), true);
    addEventListener("DOMContentLoaded", () => new MutationObserver((changes) => {
        for (const change of changes) for (const node of change.addedNodes) onNotice(node.data);
    }).observe(notice, {childList: true}));
"""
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


def test_the_store_ends_as_the_page_said(page, workspace):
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
