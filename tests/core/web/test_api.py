import io
import json
import time
from itertools import islice

import pytest
import torch
from browsing import BEARER, TOKEN
from fastapi.testclient import TestClient
from PIL import Image

from pyro_kacap import Gallery
from pyro_kacap.web.app import create_app
from pyro_kacap.web.backend import Backend
from pyro_kacap.workspace.gallery.finding import most_worth_teaching


@pytest.fixture
def connect(workspace, folder):
    """The application is called directly, so no socket is opened."""
    return lambda field=None: TestClient(
        create_app(Backend(workspace, folder, "cpu", field), TOKEN), base_url="http://localhost:8765", headers=BEARER
    )


@pytest.fixture
def client(connect):
    with connect() as client:
        yield client


def until(client, condition):
    deadline = time.monotonic() + 180
    while not condition(state := client.get("/api/state").json()):
        assert time.monotonic() < deadline, state
        time.sleep(0.05)
    return state


def images(client, **query):
    return {image["name"]: image for image in client.get("/api/images", params=query).json()["images"]}


def route(client, name, rest):
    return f"/api/images/{images(client)[name]['id']}/{rest}"


@pytest.mark.parametrize("model", ["vlm"], indirect=True)
def test_settled_words_are_sent_before_the_caption(client, monkeypatch):
    monkeypatch.setattr("pyro_kacap.web.image_routes.BEAM", 1)
    address, asked = route(client, "0.png", "caption"), {"keywords": "zebu, hot dog", "quick": True, "stream": True}
    *first, last = map(json.loads, client.post(address, json=asked).text.splitlines())
    assert first and all(last["text"].startswith(line["settled"]) for line in first)
    assert last == client.post(address, json=asked | {"stream": False}).json()
    assert client.post(address, json=asked | {"keywords": "x" * 5_000}).status_code == 422


def test_typing_gives_captions_and_records_nothing(client, workspace):
    def ask(**body):
        return client.post(route(client, "0.png", "caption"), json={"keywords": "<script>, zorblax", **body}).json()

    assert {word["uncertainty"] for word in ask(quick=True)["words"]} == {None}
    assert all(0 <= word["uncertainty"] <= 1 for word in ask()["words"])
    assert ask(quick=True)["confidence"] is None
    assert 0 <= ask()["confidence"] <= 1
    assert ask(quick=True)["text"] == ask()["text"]  # the words' meanings are cached by now
    assert {word["text"] for word in ask()["words"] if word["keyword"]} == {"<script>", "zorblax"}
    assert "ball" in client.get(route(client, "0.png", "suggestions")).json()
    assert workspace.feedback() == []


def test_a_stale_tab_never_overwrites_a_newer_edit(client, workspace):
    path = route(client, "0.png", "feedback")
    first = client.put(path, json={"caption": "First.", "stamp": None}).json()["feedback"]["stamp"]
    assert client.put(path, json={"caption": "Stale.", "stamp": None}).status_code == 409
    second = client.put(path, json={"keywords": "MRI", "stamp": first}).json()["feedback"]
    assert (second["caption"], second["keywords"]) == ("First.", ["MRI"])
    assert client.delete(path, params={"stamp": first}).status_code == 409
    assert client.get("/api/words").json() == ["MRI", "first"]

    client.delete(path, params={"stamp": second["stamp"]})
    client.put(path, json={"caption": "Again.", "stamp": None})
    assert client.put(path, json={"caption": "Stale.", "stamp": first}).status_code == 409
    assert [item.caption for item in workspace.feedback()] == ["Again."]


def test_the_gallery_searches_and_shows_what_lies_beside_the_images(connect, workspace, folder):
    (folder / "1.txt").write_text("Somebody's note on a tumour.")
    (folder / "broken.jpg").write_bytes(b"\xff\xd8 half")
    workspace.teach(folder / "2.png", caption="A large tumour.")
    with connect() as client:
        until(client, lambda state: state["captioned"] == state["read"] == 9)
        assert {name: found["status"] for name, found in images(client, search="TUMOUR").items()} == {
            "1.png": "file",
            "2.png": "taught",
        }
        assert list(images(client, status="unreadable")) == ["broken.jpg"]
        assert list(images(client, status="doubtful", offset=4)) == ["6.png", "7.png"]


def test_a_new_version_captions_the_gallerys_page_first_and_shows_no_old_caption(workspace, folder):
    gallery = Gallery(workspace, folder)
    list(gallery.index())
    assert all(image.caption for image in gallery.search()[1])
    workspace.import_model(workspace.info().model)
    last = gallery._folder.shuffled()[-1].name
    gallery.search(last)
    list(islice(gallery.index(), 2))  # one step
    assert [image.name for image in gallery.search()[1] if image.caption] == [last]


@pytest.mark.parametrize("order", ["suggested", "random", "files"])
def test_each_order_offers_every_untaught_image_once(client, workspace, folder, order):
    workspace.teach(folder / "0.png", keywords="MRI")
    until(client, lambda state: state["captioned"] == 8)
    seen = {}
    while image := client.post("/api/next", json={"order": order, "skipped": list(seen)}).json():
        seen[image["id"]] = image["name"]
    assert sorted(seen.values()) == [f"{n}.png" for n in range(1, 8)]
    if order == "suggested":  # an MRI is taught, so a PET scan comes next
        assert int(next(iter(seen.values()))[0]) % 2


def test_a_doubtful_crowd_comes_before_an_oddity_and_a_sure_crowd():
    torch.manual_seed(0)
    pooled = torch.eye(8)[[0] * 5 + [1] * 5 + [2]] + 0.01 * torch.randn(11, 8)
    doubts, taught = torch.tensor([0.3] * 5 + [0.5] * 5 + [0.9]), torch.zeros(11, dtype=torch.bool)
    order = []
    for _ in range(3):
        order.append(most_worth_teaching(pooled, doubts, taught, ~taught))
        taught[order[-1]] = True
    assert [i // 5 for i in order] == [1, 0, 2]


def test_feedback_goes_on_during_an_update_and_a_second_is_refused(client, workspace):
    assert client.post("/api/learn").status_code == 422
    client.put(route(client, "0.png", "feedback"), json={"caption": "Axial MRI.", "stamp": None})
    assert client.post("/api/learn").status_code == 202
    assert client.post("/api/learn").status_code == client.post("/api/rollback", json={"version": 1}).status_code == 409
    until(client, lambda state: state["task"]["stage"] == "Learning")
    assert client.put(route(client, "1.png", "feedback"), json={"keywords": "PET", "stamp": None}).status_code == 200
    state = until(client, lambda state: state["task"]["state"] != "running")
    assert (state["task"]["state"], state["version"], state["pending"]) == ("done", 2, 1)
    assert client.post("/api/rollback", json={"version": 1}).status_code == 409
    assert client.get("/api/changes").json()["check"] in state["task"]["message"]


def test_the_page_teaches_its_field_and_writes_for_it_once_it_is_learned(connect, workspace):
    client = connect(field="scans")
    assert client.post(route(client, "1.png", "caption"), json={}).json()["field"] is None
    taught = client.put(route(client, "0.png", "feedback"), json={"caption": "Axial MRI.", "stamp": None}).json()
    assert taught["feedback"]["field"] == client.get("/api/state").json()["field"] == "scans"
    workspace.update(force=True)
    assert client.post(route(client, "1.png", "caption"), json={}).json()["field"] == "scans"


def test_no_file_outside_the_folder_is_served(connect, folder):
    Image.new("RGB", (8, 8)).save(secret := folder.parent / "secret.png")
    (folder.parent / "secret.txt").write_text("Nobody may read this sentence.")
    (folder / "link.png").symlink_to(secret)
    (folder / "1.txt").symlink_to(folder.parent / "secret.txt")
    with connect() as client:
        assert "link.png" not in images(client)
        assert "Nobody" not in client.get("/api/images").text
        pixels = route(client, "0.png", "pixels")
        assert Image.open(io.BytesIO(client.get(pixels).content)).size == (24, 24)
        (folder / "0.png").unlink()
        (folder / "0.png").symlink_to(secret)
        for path in (pixels, "/api/images/..%2Fsecret.png/pixels", "/page/..%2Fapp.py", "/docs"):
            assert client.get(path).status_code == 404


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ({"json": {}, "headers": {"Origin": "http://localhost:8765"}}, 200),
        ({"json": {}, "headers": {"Host": "rebound.example", "Authorization": ""}}, 401),
        ({"json": {}, "headers": {"Origin": "http://localhost:9999"}}, 403),
        ({"json": {}, "headers": {"Origin": "null"}}, 403),
        ({"json": {}, "headers": {"Sec-Fetch-Site": "cross-site"}}, 403),
        ({"content": b" " * 1_000_001}, 413),
        ({"content": iter([b"{}"])}, 411),
        ({"json": {"order": "<b>"}}, 422),
    ],
)
def test_the_guard(connect, request_, status):
    response = connect().post("/api/next", **request_)
    assert response.status_code == status
    assert "default-src 'self'" in response.headers["content-security-policy"]


def test_too_many_keywords_are_refused_with_the_limit(client):
    response = client.post(route(client, "0.png", "caption"), json={"keywords": "x" * 5_000})
    assert (response.status_code, "4,000 characters" in response.json()["detail"]) == (422, True)
