"""The bodies of the JSON API."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from pyro_kacap import export_formats

_Format: Any = Literal[*export_formats()]
_Table: Any = Literal[*(name for name, each in export_formats().items() if each.file)]
Status = Literal["taught", "keywords", "file", "automatic", "doubtful", "waiting", "unreadable"]
Filter = Status | Literal["doubted"]
Span = tuple[int, int]
_MARKED = "The doubtful words: each from one Unicode code point of the text to before another."


class FeedbackItem(BaseModel):
    keywords: list[str]
    caption: str | None
    field: str | None
    pending: bool
    stamp: str = Field(description="Changes whenever the feedback does.")
    id: int = Field(ge=0, lt=2**63)
    revision: int = Field(ge=0, lt=2**63)
    changed: str = Field(max_length=40)
    accepted: bool | None = Field(description="The caption was taken as the model or a file had it.")


class GalleryImage(BaseModel):
    id: str = Field(description="Belongs to the pixels: it outlasts a new name, and copies share it.")
    name: str = Field(description="The path below the folder.")
    copies: list[str] = Field(description="The other files with its pixels.")
    status: Status
    caption: str | None = Field(description="A person's, else the one beside the image, else the model's.")
    beside: str | None = Field(description="The text of a .txt beside the image that kacap did not write.")
    feedback: FeedbackItem | None
    problem: str | None
    confidence: float | None = Field(description="Of the caption, if it is the model's.")
    note: str | None = Field(description="Why a .txt beside the image is not used.")
    tags: str | None = Field(description="The keywords in the files beside it, or in its metadata.")
    from_file: bool = Field(description="So is its caption.")
    facts: list[tuple[str, str]] = Field(description="Its catalogue's, each with its column.")
    marked: list[Span] = Field(description=_MARKED)
    checked: float | None = Field(description="The confidence of a caption that is not the model's.")


class Page(BaseModel):
    total: int
    images: list[GalleryImage]
    offset: int
    end: str | None = Field(description="Give it as `after` for the next page, or as `until` for this one again.")
    unseen: int = Field(description="Images that the order `shows` cannot find yet.")


class CaptionRequest(BaseModel):
    keywords: str = ""
    quick: bool = Field(False, description="Leave out uncertainties, warnings and the meanings of words never seen.")
    stream: bool = Field(False, description='Lines of {"settled": the first words} may come before the caption.')


class Word(BaseModel):
    text: str
    keyword: bool
    uncertainty: float | None = Field(description="From 0 to 1; null in a quick answer.")
    support: float | None = Field(description="The chance that it is true; null for a function word, or if quick.")


class Caption(BaseModel):
    text: str
    words: list[Word]
    alternatives: list[str]
    keywords: list[str]
    warnings: list[str]
    unfamiliar: bool
    field: str | None = Field(description="The taught field that it was written for.")
    confidence: float | None = Field(description="The chance that it needs no correction; null in a quick answer.")
    doubtful: bool
    capitalized: bool = Field(description="The model's sentences begin with a capital.")
    marked: list[Span] = Field(description=_MARKED)
    max_chars: int | None = Field(description="The limit that it was written for.")


class CheckRequest(BaseModel):
    caption: str


class Checked(BaseModel):
    confidence: float
    marked: list[Span] = Field(description=_MARKED)


class MendRequest(CheckRequest):
    span: Span


class Mended(BaseModel):
    text: str
    word: str | None = Field(description="That stands in the other's place; null if that was taken out.")


class FeedbackRequest(BaseModel):
    keywords: str | list[str] | None = Field(None, description="Null keeps them; empty removes them.")
    caption: str | None = Field(None, description="Null keeps it; empty removes it.")
    stamp: str | None = Field(description="The feedback's `stamp` as last seen; null if there was none.")


class Label(BaseModel):
    """With neither part, it stands for no feedback."""

    keywords: str | list[str] = ""
    caption: str = ""


class Edit(BaseModel):
    id: str
    was: Label = Field(description="What it replaces.")
    now: Label
    field: str | None = Field(None, description="Null keeps it; empty removes it.")
    accepted: bool = Field(False, description="The caption is the model's, unchanged.")
    name: str = Field("", description="The image's, as last seen. It is then found sooner after a restart.")
    renames: int | None = Field(None, ge=0, lt=2**63, description="The state's, when `field` had that name.")
    token: str = Field("", max_length=100, description="The same each time that this edit is sent.")
    restores: FeedbackItem | None = Field(None, description="For an undo: what the edit that it undoes `replaced`.")


class EditOutcome(BaseModel):
    state: Literal["saved", "conflict", "refused"]
    image: GalleryImage | None = Field(description="As it now is.")
    problem: str | None = None
    missing: bool = Field(default=False, description="It was refused since no file has the image now.")
    revised: bool = Field(default=False, description="This edit changed the feedback, now or when it was first sent.")
    replaced: FeedbackItem | None = Field(default=None, description="The feedback before it.")
    renames: int = Field(default=0, description="The state's, when that had its field's name.")


class Replacement(BaseModel):
    image: GalleryImage
    caption: str = Field(description="As it would be.")


class Replacements(BaseModel):
    total: int
    first: list[Replacement]


class FieldRequest(BaseModel):
    name: str | None = Field(description="Null lets each image decide.")


class Wording(BaseModel):
    instruction: str = Field("", description="What to write, in words.")
    max_chars: int | None = Field(None, description="The most characters in a caption.")


class RenameRequest(BaseModel):
    old: str
    new: str
    merge: bool = Field(False, description="Make it one with a field of that name.")


class LearnRequest(BaseModel):
    edits: _Table | None = Field(None, description="First take in what was edited in this export.")


class NextRequest(BaseModel):
    order: Literal["suggested", "random", "files"] = "suggested"
    skipped: list[str] = []


class ExportRequest(BaseModel):
    format: _Format = "txt"
    reviewed: bool = False
    search: str = Field("", max_length=200, description="With `status`, it selects images as in `/api/images`.")
    status: Filter | None = None
    ids: list[str] | None = Field(None, description="Only these images.")
    audited: float | None = Field(None, gt=0, le=1, description="Only what the audit shows usable at this rate.")
    replace: bool = Field(False, description="Replace an edited table, or .txt files that differ from your captions.")
    remove_stale: bool = Field(False, description="Remove the .txt files that kacap wrote for images left out.")


class RollbackRequest(BaseModel):
    version: int = Field(description="The current version as last seen.")
    to: int | None = Field(None, description="By default, the version before it.")


class Question(BaseModel):
    """Files that an export left alone: an edited table, .txt files that differ from your captions, or stale ones."""

    kind: Literal["table", "outdated", "stale"]
    count: int
    names: list[str] = Field(description="The first of them, below the folder.")


class Task(BaseModel):
    number: int
    kind: Literal["learn", "export"]
    state: Literal["running", "done", "failed"] = "running"
    stage: str = "Starting"
    done: int = 0
    total: int = 0
    message: str = ""
    warning: bool = Field(default=False, description="It is done, but its message holds a warning.")
    interrupted: bool = Field(default=False, description="It failed because an earlier server was stopped.")
    advice: list[str] = Field(default=[], description="After a Learn: what to teach next.")
    export: ExportRequest | None = None
    questions: list[Question] = []


class State(BaseModel):
    run: str = Field(description="Differs each time that the server is started.")
    place: str = Field(description="Differs for another folder or workspace.")
    folder: str
    field: str | None = Field(description="The field that the page teaches.")
    wording: Wording = Field(description="That field's, or with no field the page's own.")
    fields: list[str] = Field(description="Those of the model, and those that feedback names.")
    unlearned: list[str] = Field(description="Those of them that only feedback names.")
    renames: int = Field(description="How often a field has been renamed.")
    edition: str = Field(description="Differs whenever the folder, the feedback, the fields or the versions do.")
    images: int = Field(description="Copies of one image count once.")
    files: int
    searchable: int = Field(description="Images that can be found by what they show.")
    read: int = Field(description="Images whose files have been looked at.")
    captioned: int = Field(description="Images that the current version has been through.")
    version: int
    previous: int | None
    taught: int = Field(description="This folder's images with feedback.")
    corrected: int = Field(description="Those of them with a caption that a person wrote or changed.")
    accepted: int = Field(description="Those with the model's caption or a file's, accepted as it was.")
    pending: int = Field(description="In the whole workspace.")
    problem: str | None = Field(description="What stops the work in the background.")
    task: Task | None


class Change(BaseModel):
    id: str
    name: str
    before: str
    after: str


class Version(BaseModel):
    number: int
    description: str
    created: str | None
    pruned: bool


class Changes(BaseModel):
    version: int
    report: dict[str, Any] | None
    check: str | None = Field(description="Whether the update was checked, and what was found.")
    fell: bool
    woken: dict[str, int] = Field(description="Active members gained, by bank.")
    examples: list[Change]
    elbo: list[float] = Field(description="For each step of the update, per example.")
    undone: int | None = Field(description="The newest version that was rolled back to this one.")
    previous: int | None = Field(description="The version that this one replaced.")
    versions: list[Version] = Field(description="All, newest first.")


class AuditRequest(BaseModel):
    restart: bool = False


class Verdict(BaseModel):
    usable: bool | None = Field(description="Null takes a verdict back.")


class AuditItem(BaseModel):
    number: int
    image: GalleryImage | None
    caption: str
    marked: list[Span] = Field(description=_MARKED)


class Audit(BaseModel):
    outdated: bool
    judged: int
    low: float
    high: float
    bound: str = Field(description="Those two, as a sentence.")
    threshold: float | None = Field(description="The confidence from which `rate` of the captions are usable.")
