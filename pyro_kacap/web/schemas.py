"""The bodies of the JSON API."""

from typing import Any, Literal

from pydantic import BaseModel, Field

Status = Literal["taught", "keywords", "file", "automatic", "doubtful", "waiting", "unreadable"]


class FeedbackItem(BaseModel):
    keywords: list[str]
    caption: str | None
    field: str | None
    pending: bool
    stamp: str = Field(description="Changes whenever the feedback does.")


class GalleryImage(BaseModel):
    id: str
    name: str = Field(description="The path below the folder.")
    status: Status
    caption: str | None = Field(description="A person's, else the one beside the image, else the model's.")
    beside: str | None = Field(description="The text of a .txt beside the image that kacap did not write.")
    feedback: FeedbackItem | None
    problem: str | None
    confidence: float | None = Field(description="Of the caption, if it is the model's.")
    note: str | None = Field(description="Why a .txt beside the image is not used.")
    tags: str | None = Field(description="The keywords in the files beside it, or in its metadata.")
    from_file: bool = Field(description="So is its caption.")


class Page(BaseModel):
    total: int
    images: list[GalleryImage]


class CaptionRequest(BaseModel):
    keywords: str = ""
    quick: bool = Field(False, description="Leave out uncertainties, warnings and the meanings of words never seen.")


class Word(BaseModel):
    text: str
    keyword: bool
    uncertainty: float | None = Field(description="From 0 to 1; null in a quick answer.")


class Caption(BaseModel):
    text: str
    words: list[Word]
    alternatives: list[str]
    keywords: list[str]
    warnings: list[str]
    unfamiliar: bool
    field: str | None = Field(description="The taught field that it was written for.")
    confidence: float | None = Field(description="The chance that it is usable as it stands; null in a quick answer.")
    doubtful: bool
    capitalized: bool = Field(description="The model's sentences begin with a capital.")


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


class EditOutcome(BaseModel):
    state: Literal["saved", "conflict", "refused"]
    image: GalleryImage | None = Field(description="As it now is.")
    problem: str | None = None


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


class LearnRequest(BaseModel):
    edits: Literal["csv", "xlsx", "hf", "coco"] | None = Field(
        None, description="First take in what was edited in this export."
    )


class NextRequest(BaseModel):
    order: Literal["suggested", "random", "files"] = "suggested"
    skipped: list[str] = []


class ExportRequest(BaseModel):
    format: Literal["txt", "csv", "hf", "coco", "xlsx", "xmp"] = "txt"
    reviewed: bool = False
    search: str = Field("", max_length=200, description="With `status`, it selects images as in `/api/images`.")
    status: Status | None = None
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
    export: ExportRequest | None = None
    questions: list[Question] = []


class State(BaseModel):
    run: str = Field(description="Differs each time that the server is started.")
    place: str = Field(description="Differs for another folder or workspace.")
    folder: str
    field: str | None = Field(description="The field that the page teaches.")
    wording: Wording = Field(description="That field's, or with no field the page's own.")
    fields: list[str] = Field(description="Those of the model, and those that feedback names.")
    images: int
    read: int = Field(description="Images whose files have been looked at.")
    captioned: int = Field(description="Images that the current version has been through.")
    version: int
    previous: int | None
    taught: int = Field(description="This folder's images with feedback.")
    corrected: int = Field(description="Those of them with a caption that a person wrote or changed.")
    accepted: int = Field(description="Those with the model's caption, accepted as it was.")
    pending: int = Field(description="In the whole workspace.")
    problem: str | None = Field(description="What stops the work in the background.")
    task: Task | None


class Change(BaseModel):
    id: str
    name: str
    before: str
    after: str


class Changes(BaseModel):
    version: int
    report: dict[str, Any] | None
    check: str | None = Field(description="Whether the update was checked, and what was found.")
    fell: bool
    woken: dict[str, int] = Field(description="Active members gained, by bank.")
    examples: list[Change]
    elbo: list[float] = Field(description="For each step of the update, per example.")
    undone: int | None = Field(description="The newest version that was rolled back to this one.")
