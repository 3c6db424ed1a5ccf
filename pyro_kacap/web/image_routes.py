"""The routes for the folder's images: finding, captioning and teaching them. ``/openapi.json`` describes them."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, Query, Response
from fastapi.responses import StreamingResponse

from pyro_kacap import (
    ConflictError,
    DataError,
    FeedbackItem,
    GalleryImage,
    ImageError,
    KeywordError,
    MissingImageError,
    on_words,
)
from pyro_kacap.web import schemas
from pyro_kacap.web.backend import BEAM, Backend, BackendDep, RunFirst

_SUGGESTIONS, _MOST_WORDS, _MOST_EDITS, _MOST_PREVIEWED = 8, 5_000, 500, 200
_REPLIES_KEPT = 5_000

Text = Annotated[str, Query(max_length=200)]


def _known_id(backend: BackendDep, image_id: str, name: str = "") -> str:
    """With its ``name`` as last seen, it is found before a huge folder has been read."""
    if name:
        backend.gallery.named(name)
    if image_id not in backend.gallery:
        raise MissingImageError
    return image_id


ImageId = Annotated[str, Depends(_known_id)]
api = APIRouter(prefix="/api")


@api.get("/images")
def images(
    backend: BackendDep,
    search: Text = "",
    status: schemas.Filter | None = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=500)] = 48,
    order: Literal["files", "doubtful", "confident", "shows"] = "files",
    after: str | None = None,
    until: str | None = None,
) -> schemas.Page:
    """A page of the gallery: in file order, by confidence, or by how well each picture `shows` the search."""
    found = backend.gallery.page(
        search, status=status, offset=offset, limit=limit, order=order, after=after, until=until
    )
    return schemas.Page.model_validate(found, from_attributes=True)


@api.get("/images/{image_id}")
def image(backend: BackendDep, image_id: ImageId) -> schemas.GalleryImage:
    """One image's status, caption and feedback."""
    return _body(backend.gallery[image_id])


@api.get("/images/{image_id}/pixels", response_class=Response)
def pixels(backend: BackendDep, image_id: ImageId, size: Annotated[int, Query(ge=16, le=4096)] = 4096) -> Response:
    """The image as the model is given it, as a JPEG with no metadata and no side longer than `size`."""
    return Response(backend.gallery.jpeg(image_id, size), 200, {"Cache-Control": "private, max-age=60"}, "image/jpeg")


@api.post("/images/{image_id}/caption", response_model=schemas.Caption)
async def caption(
    backend: BackendDep, run_first: RunFirst, image_id: ImageId, asked: schemas.CaptionRequest
) -> schemas.Caption | Response:
    """A caption that holds the keywords. Nothing is recorded. The work stops if the client hangs up."""
    model, encoded = await asyncio.to_thread(backend.gallery.encode, image_id)
    facts, wording = await asyncio.to_thread(backend.gallery.facts, image_id), backend.gallery.wording
    write = model.preview if asked.quick else model.caption

    def work() -> schemas.Caption:
        written = write(encoded, asked.keywords, beam=BEAM, facts=facts, field=backend.field_in(model), **wording)
        found: dict[str, Any] = asdict(written) | {"doubtful": written.doubtful, "marked": written.marked}
        if asked.quick:
            found["confidence"] = None
            found["words"] = [word | {"uncertainty": None} for word in found["words"]]
        kept = next((field.max_chars for field in model.fields if field.name == written.field), None)
        return schemas.Caption(**found, capitalized=model.capitalizes, max_chars=wording["max_chars"] or kept)

    return await (_streamed(run_first, work) if asked.stream else run_first(work))


@api.post("/images/{image_id}/check")
async def check(
    backend: BackendDep, run_first: RunFirst, image_id: ImageId, asked: schemas.CheckRequest
) -> schemas.Checked:
    """The doubtful words of any caption. Nothing is recorded."""
    model, encoded = await asyncio.to_thread(backend.gallery.encode, image_id)
    found = await run_first(lambda: model.check(encoded, asked.caption, field=backend.field_in(model)))
    return schemas.Checked.model_validate(found, from_attributes=True)


@api.post("/images/{image_id}/mend")
async def mend(
    backend: BackendDep, run_first: RunFirst, image_id: ImageId, asked: schemas.MendRequest
) -> list[schemas.Mended]:
    """The caption with likelier words in place of the one at `span`, and without it. Nothing is recorded."""
    model, encoded = await asyncio.to_thread(backend.gallery.encode, image_id)
    found = await run_first(lambda: model.mend(encoded, asked.caption, asked.span, field=backend.field_in(model)))
    return [schemas.Mended(**asdict(each)) for each in found]


@api.get("/images/{image_id}/suggestions")
async def suggestions(backend: BackendDep, run_first: RunFirst, image_id: ImageId) -> list[str]:
    """The keywords that the model expects for the image."""
    model, encoded = await asyncio.to_thread(backend.gallery.encode, image_id)
    return await run_first(partial(model.suggest_keywords, encoded, _SUGGESTIONS, field=backend.field_in(model)))


@api.put("/images/{image_id}/feedback")
def teach(backend: BackendDep, image_id: ImageId, given: schemas.FeedbackRequest) -> schemas.GalleryImage:
    """Record feedback. 409 if `stamp` is out of date."""
    return _body(backend.gallery.teach(image_id, given.stamp, caption=given.caption, keywords=given.keywords))


@api.delete("/images/{image_id}/feedback")
def forget(backend: BackendDep, image_id: ImageId, stamp: str) -> schemas.GalleryImage:
    """Delete the feedback. 409 if `stamp` is out of date."""
    return _body(backend.gallery.delete_feedback(image_id, stamp))


@api.put("/feedback")
def save(
    backend: BackendDep, edits: Annotated[list[schemas.Edit], Body(max_length=_MOST_EDITS)], place: str = ""
) -> list[schemas.EditOutcome]:
    """Make each edit whose `was` is still the image's feedback. One that was made already counts as saved.

    409 if `place` is given, and is not that of `/api/state`.
    """
    if place not in ("", backend.place):
        raise ConflictError("The server now has another folder or workspace.")
    return [_saved(backend, edit) for edit in edits]


@api.get("/replacements")
def replacements(
    backend: BackendDep,
    find: Text,
    replace: Text,
    whole_words: bool = True,
    match_case: bool = False,
    mine: bool = True,
) -> schemas.Replacements:
    """What a replacement would make of your captions, or without `mine` of all. Nothing is recorded."""
    found = backend.gallery.replacements(find, replace, whole_words=whole_words, match_case=match_case, mine=mine)
    first = [schemas.Replacement(image=_body(image), caption=new) for image, new in found[:_MOST_PREVIEWED]]
    return schemas.Replacements(total=len(found), first=first)


@api.post("/next")
def next_image(backend: BackendDep, asked: schemas.NextRequest) -> schemas.GalleryImage | None:
    """The next image that is neither taught nor skipped, or null. It is encoded in the background."""
    found = backend.gallery.next_to_teach(asked.order, asked.skipped)
    if found:
        backend.encode_ahead(found.id)
    return _body(found) if found else None


@api.get("/words")
def words(backend: BackendDep) -> list[str]:
    """The keywords and words taught so far, commonest first."""
    return backend.gallery.taught_words()[:_MOST_WORDS]


async def _streamed(run_first: RunFirst, work: Callable[[], schemas.Caption]) -> schemas.Caption | Response:
    """Until a word is settled, it can still answer as any request does, with a failure's own status."""
    loop, settled = asyncio.get_running_loop(), asyncio.Queue[str | None]()

    def telling() -> schemas.Caption:
        with on_words(lambda words: loop.call_soon_threadsafe(settled.put_nowait, words)):
            return work()

    async def lines(words: str | None) -> AsyncIterator[str]:
        while words is not None:
            yield json.dumps({"settled": words}) + "\n"
            words = await settled.get()
        yield json.dumps({"detail": str(error)}) if (error := done.exception()) else done.result().model_dump_json()

    def finished(_: object) -> None:
        settled.put_nowait(None)
        if not done.cancelled():
            done.exception()  # or asyncio would report that of a client who has hung up

    (done := asyncio.ensure_future(run_first(telling))).add_done_callback(finished)
    first = await settled.get()
    return await done if first is None else StreamingResponse(lines(first), media_type="application/x-ndjson")


def _saved(backend: Backend, edit: schemas.Edit) -> schemas.EditOutcome:
    was, now = ((label.keywords, label.caption) for label in (edit.was, edit.now))
    gallery, restores = backend.gallery, _as_stored(edit.restores) if edit.restores else None
    if edit.name:
        gallery.named(edit.name)
    if first := backend.made.get(edit.token):  # somebody may have changed it since, and that stays
        return first.model_copy(update={"image": _body(gallery[edit.id]) if edit.id in gallery else first.image})
    renames = gallery.renames
    try:
        saved = gallery.revise(
            edit.id, was, now, field=edit.field, accepted=edit.accepted, renames=edit.renames, restores=restores
        )
    except ConflictError as error:
        if edit.id not in gallery:
            return _refused(MissingImageError())
        return schemas.EditOutcome(state="conflict", image=_body(gallery[edit.id]), problem=str(error))
    except (DataError, ImageError, KeywordError) as error:
        return _refused(error)
    replaced = schemas.FeedbackItem.model_validate(saved.replaced, from_attributes=True) if saved.replaced else None
    outcome = schemas.EditOutcome(
        state="saved", image=_body(saved), revised=saved.revised, replaced=replaced, renames=renames
    )
    if edit.token and outcome.revised:
        backend.made[edit.token] = outcome
        for token in [*backend.made][:-_REPLIES_KEPT]:
            backend.made.pop(token, None)
    return outcome


def _refused(error: Exception) -> schemas.EditOutcome:
    problem, missing = str(error).encode("utf-8", "replace").decode(), isinstance(error, MissingImageError)
    return schemas.EditOutcome(state="refused", image=None, problem=problem, missing=missing)


def _as_stored(item: schemas.FeedbackItem) -> FeedbackItem:
    return FeedbackItem(**item.model_dump(exclude={"stamp", "keywords"}), keywords=tuple(item.keywords), image="")


def _body(image: GalleryImage) -> schemas.GalleryImage:
    return schemas.GalleryImage.model_validate(image, from_attributes=True)
