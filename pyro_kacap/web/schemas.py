"""The bodies of the JSON API."""

from typing import Any, Literal

from pydantic import BaseModel, Field

Status = Literal["taught", "file", "automatic", "doubtful", "waiting", "unreadable"]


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


class FeedbackRequest(BaseModel):
    keywords: str | list[str] | None = Field(None, description="Null keeps them; empty removes them.")
    caption: str | None = Field(None, description="Null keeps it; empty removes it.")
    stamp: str | None = Field(description="The feedback's `stamp` as last seen; null if there was none.")


class NextRequest(BaseModel):
    order: Literal["suggested", "random", "files"] = "suggested"
    skipped: list[str] = []


class ExportRequest(BaseModel):
    format: Literal["txt", "csv", "hf", "coco"] = "txt"
    reviewed: bool = False


class RollbackRequest(BaseModel):
    version: int = Field(description="The current version as last seen.")


class Task(BaseModel):
    number: int
    kind: Literal["learn", "export"]
    state: Literal["running", "done", "failed"] = "running"
    stage: str = "Starting"
    done: int = 0
    total: int = 0
    message: str = ""
    warning: bool = Field(default=False, description="It is done, but its message holds a warning.")


class State(BaseModel):
    folder: str
    field: str | None = Field(description="The field that the page teaches.")
    images: int
    read: int = Field(description="Images whose files have been looked at.")
    captioned: int = Field(description="Images that the current version has been through.")
    version: int
    previous: int | None
    taught: int
    corrected: int = Field(description="Feedback items with a caption.")
    pending: int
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
