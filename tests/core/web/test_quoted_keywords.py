"""A keyword that holds a comma stays one keyword."""

import random

from browsing import KEY, rewrite, said, showing
from click.testing import CliRunner
from playwright.sync_api import expect

from pyro_kacap import Gallery, join_keywords
from pyro_kacap.cli import main
from pyro_kacap.text import parse_keywords

NAME = "Rivera, Ana"


def test_it_is_shown_edited_completed_and_saved_whole(page, workspace, folder):
    keys, box = page.keyboard, page.locator("#keywords")
    showing(page, "0.png")
    workspace.teach(folder / "0.png", keywords=[NAME, "ball"])
    page.reload()
    expect(box).to_have_value('"Rivera, Ana", ball')
    showing(page, "0.png")
    keys.press("End")
    keys.type(", snow")
    rewrite(page, "Ana Rivera has a ball in the snow.")
    keys.press("Enter")
    expect(page.locator("#notice")).to_contain_text('The caption lacks: "Rivera, Ana".')

    for name, typed in (("1.png", "dog, riv"), ("2.png", 'dog, "Rivera, A')):
        showing(page, name)
        keys.type(typed)
        expect(page.locator("#chips button").first).to_contain_text(NAME)
        keys.press("ArrowRight")
        expect(box).to_have_value('dog, "Rivera, Ana", ')
        keys.press("Shift+Enter")

    showing(page, "3.png")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("text => navigator.clipboard.writeText(text)", 'Rivera, Ana\n"Smit, Piet"\n')
    keys.press("ControlOrMeta+V")
    keys.press("Shift+Enter")
    assert [keywords for keywords, _ in said(workspace, page).values()] == [
        (NAME, "ball", "snow"),
        ("dog", NAME),
        ("dog", NAME),
        (NAME, "Smit, Piet"),
    ]
    keys.press(f"{KEY}+G")
    expect(page.locator("#cards .card").first).to_contain_text('keywords: "Rivera, Ana", ball, snow')


def test_the_page_splits_and_joins_as_the_library_does(page):
    rng = random.Random(0)
    texts = ["".join(rng.choices('ab1"",,; ，', k=rng.randrange(12))) for _ in range(2000)]
    lists = [list(parse_keywords(texts[i : i + 3])) for i in range(len(texts))]
    split, joined = page.evaluate(
        """async ([texts, lists]) => {
            const { keywordList, keywordText } = await import("./page/keywords.js");
            return [texts.map(keywordList), lists.map(keywordText)];
        }""",
        [texts, lists],
    )
    assert list(map(parse_keywords, split)) == list(map(parse_keywords, texts))
    assert joined == list(map(join_keywords, lists))


def test_it_is_offered_before_the_words_of_a_caption(workspace, folder):
    workspace.teach(folder / "0.png", keywords=[NAME], caption="Ana Rivera throws a ball.")
    assert Gallery(workspace, folder).taught_words() == [NAME, "Rivera", "ana", "ball", "throws"]


def test_feedback_list_prints_it_in_quotes(workspace, folder):
    workspace.teach(folder / "0.png", keywords=[NAME, "ball"])
    listed = CliRunner().invoke(main, ["feedback", "list", "--workspace", str(workspace.folder)])
    assert listed.stdout.split("\t")[3] == '"Rivera, Ana", ball'
