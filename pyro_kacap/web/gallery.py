"""How images are listed, searched and put in order."""

import torch

from pyro_kacap.learning.ordering import most_worth_teaching
from pyro_kacap.web.collection import Collection, Entry
from pyro_kacap.web.schemas import Order, Picture, Status, Taught
from pyro_kacap.workspace.results import FeedbackItem

DOUBTFUL_ABOVE = 0.3  # the mean uncertainty of a caption's words

Feedback = dict[str, FeedbackItem]  # by the image's digest


def status(entry: Entry, item: FeedbackItem | None) -> Status:
    if entry.problem:
        return "unreadable"
    if item or entry.beside_wins:
        return "taught" if item else "file"
    if entry.automatic is None:
        return "waiting"
    return "doubtful" if entry.unfamiliar or entry.doubt > DOUBTFUL_ABOVE else "automatic"


def caption(entry: Entry, item: FeedbackItem | None) -> str | None:
    return entry.beside if entry.beside_wins else (item and item.caption) or entry.automatic


def picture(entry: Entry, item: FeedbackItem | None) -> Picture:
    return Picture(
        id=entry.id,
        name=entry.name,
        status=status(entry, item),
        caption=caption(entry, item),
        beside=entry.beside,
        feedback=Taught.model_validate(item, from_attributes=True) if item else None,
        problem=entry.problem and entry.problem.encode("utf-8", "replace").decode(),
    )


def search(collection: Collection, feedback: Feedback, query: str, wanted: Status | None) -> list[Entry]:
    """The images whose name, caption, keywords or .txt hold every word of the query."""

    def text(entry: Entry) -> str:
        item = feedback.get(entry.digest or "")
        return (
            f"{entry.name} {caption(entry, item) or ''} {entry.beside or ''} {' '.join(item.keywords) if item else ''}"
        )

    found = collection.entries
    if wanted:
        found = [entry for entry in found if status(entry, feedback.get(entry.digest or "")) == wanted]
    for word in set(query.casefold().split()):
        found = [entry for entry in found if word in text(entry).casefold()]
    return found


def choose(collection: Collection, feedback: Feedback, order: Order, skipped: set[str], version: int) -> Entry | None:
    """The next image that is neither taught nor skipped."""

    def is_open(entry: Entry) -> bool:
        return entry.digest not in feedback and entry.id not in skipped and not entry.problem

    if order == "suggested":
        pool = [(entry, pooled) for entry in collection.entries if (pooled := entry.pooled) is not None]
        # While a new version is worked through, its features may be another encoder's.
        widths = {len(pooled) for entry, pooled in pool if entry.version == version} or {len(p) for _, p in pool[:1]}
        pool = [(entry, pooled) for entry, pooled in pool if len(pooled) in widths]
        if any(candidates := [is_open(entry) for entry, _ in pool]):
            # A skipped image counts as taught, or its twin would come next.
            doubts, allowed = torch.tensor([entry.doubt for entry, _ in pool]), torch.tensor(candidates)
            return pool[most_worth_teaching(torch.stack([pooled for _, pooled in pool]), doubts, ~allowed, allowed)][0]
    return next(filter(is_open, collection.entries if order == "files" else collection.shuffled), None)
