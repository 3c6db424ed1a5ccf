"""A gallery without a browser: its counts, its search, and edits that are safe to repeat."""

import asyncio
import shutil
import threading

import pytest
from PIL import Image

from pyro_kacap import ConflictError, Gallery, StoppedError, stop_when
from pyro_kacap.web.backend import Backend
from pyro_kacap.workspace.gallery.texts import replaced

NOTHING = "", None


@pytest.fixture
def gallery(workspace, folder):
    gallery = Gallery(workspace, folder)
    list(gallery.index())
    return gallery


def names(gallery, query="", **options):
    return [image.name for image in gallery.search(query, **options)[1]]


def test_only_this_folders_images_are_counted_and_keywords_have_their_own_status(workspace, folder, tmp_path):
    Image.new("RGB", (8, 8)).save(elsewhere := tmp_path / "elsewhere.png")
    workspace.teach(elsewhere, caption="Of another folder.")
    workspace.teach(folder / "0.png", caption="Of this one.")
    workspace.teach(folder / "1.png", keywords="PET")
    gallery = Gallery(workspace, folder)
    for _ in ("before the files are read", "after"):
        assert (gallery.status().corrected, gallery.status().keywords_only) == (1, 1)
        list(gallery.index())
    assert (names(gallery, status="taught"), names(gallery, status="keywords")) == (["0.png"], ["1.png"])


@pytest.mark.parametrize("query", ["cafe", "CAFÉ", "cafe\u0301", "dog, cafe,", '"the cafe"', "“dog”", "dog's", "'dog'"])
def test_a_search_minds_neither_accents_nor_commas_nor_quotes(gallery, workspace, folder, query):
    workspace.teach(folder / "3.png", caption="A dog’s seat at the café.")
    assert names(gallery, query) == ["3.png"]
    assert names(gallery, '"cafe the"') == []


def test_a_txt_is_found_as_it_comes_changes_and_goes(gallery, folder):
    for text, found in (("Two children, laughing", ["5.png"]), ("Two adults, laughing hard", [])):
        (folder / "5.txt").write_text(text)
        assert (names(gallery, "children"), names(gallery, status="file")) == (found, ["5.png"])
    (folder / "5.txt").unlink()
    assert names(gallery, "laughing") == []


def test_a_shared_txt_is_explained_and_a_jpeg_that_is_cut_short_is_unreadable(workspace, folder):
    Image.effect_noise((200, 200), 50).save(folder / "0.jpg")
    (folder / "0.txt").write_text("Which one is this of?")
    shutil.copy(folder / "0.jpg", cut := folder / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:9_000])
    (folder / "cut.txt").write_text("It has a caption all the same.")
    gallery = Gallery(workspace, folder)
    list(gallery.index())
    assert "name it 0.jpg.txt" in gallery.search("0.jpg")[1][0].note
    assert names(gallery, status="unreadable") == ["cut.jpg"]
    report = workspace.export(folder, format="csv")
    assert (report.by_model, report.from_files, len(report.failures)) == (9, 0, 1)
    assert any("name it 0.png.txt" in message for message in report.messages)


def test_the_order_follows_the_confidence_and_puts_a_persons_captions_last(gallery, workspace, folder):
    workspace.teach(folder / "0.png", caption="Mine.")
    for order, sign in (("doubtful", 1), ("confident", -1)):
        *automatic, mine = gallery.search(order=order)[1]
        values = [sign * image.confidence for image in automatic]
        assert (values, mine.name, mine.confidence) == (sorted(values), "0.png", None)
        assert values[0] < values[-1]


def test_an_edit_can_be_repeated_but_replaces_nothing_that_was_not_seen(gallery, workspace):
    image, first, second = gallery.search()[1][0].id, ("a,b", " One. "), ("", "Two.")
    for was, now, revision in [(NOTHING, first, 1), ((["a", "b"], "One."), second, 2)]:
        assert [gallery.revise(image, was, now, field="f").feedback.revision for _ in range(2)] == [revision] * 2
    for was, now in [(NOTHING, first), (first, NOTHING)]:
        with pytest.raises(ConflictError):
            gallery.revise(image, was, now)
    assert [gallery.revise(image, second, second, field=field).feedback.field for field in (None, "")] == ["f", None]
    assert [gallery.revise(image, second, NOTHING).feedback for _ in range(2)] == [None, None]
    assert workspace.feedback() == []


@pytest.mark.parametrize(
    ("find", "replacement", "options", "expected"),
    [
        ("cat", "lynx", {}, "Lynx and lynx. Lynx catches (3.5) mice."),
        ("cat", "lynx", {"match_case": True}, "Cat and lynx. Cat catches (3.5) mice."),
        ("cat", r"\1", {"whole_words": False}, r"\1 and \1. \1 \1ches (3.5) mice."),
        ("(3.5)", "", {}, "Cat and cat. Cat catches mice."),
        (" and", ",", {}, "Cat, cat. Cat catches (3.5) mice."),
        ("c.t", "x", {}, "Cat and cat. Cat catches (3.5) mice."),
    ],
)
def test_a_replacement_is_plain_text(find, replacement, options, expected):
    options = {"whole_words": True, "match_case": False} | options
    assert replaced("Cat and cat. Cat catches (3.5) mice.", find, replacement, **options) == expected


def test_a_replacement_leaves_the_models_captions_alone_unless_asked(gallery, workspace, folder):
    workspace.teach(folder / "0.png", caption="My ball.")
    assert [new for _, new in gallery.replacements("ball", "orb")] == ["My orb."]
    assert len(gallery.replacements("ball", "orb", mine=False)) == 8


def test_a_caption_stops_in_the_middle_once_nobody_wants_it(gallery):
    model, image = gallery.encode(gallery.search()[1][0].id)
    answers = iter([False, False, False, True])
    with stop_when(answers.__next__), pytest.raises(StoppedError):
        model.caption(image)
    assert model.caption(image).text


def test_the_server_drops_the_work_of_a_client_that_hangs_up(workspace, folder):
    backend, started = Backend(workspace, folder, "cpu"), threading.Event()
    model, image = backend.gallery.encode(backend.gallery.search()[1][0].id)

    def work():
        started.set()
        return [model.preview(image) for _ in range(1_000)]

    with pytest.raises(StoppedError):
        asyncio.run(backend.run_first(work, lambda: asyncio.to_thread(started.wait)))
