"""What a workspace hands back, and how it is put into words."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pyro_kacap.errors import ImageError, KacapError
from pyro_kacap.results import Caption, Keyword, Match, Span, UpdateReport

VersionKind = Literal["starter", "fit", "import", "update", "rebuild", "fields"]
_NAMED = 5  # files in one message
_FIELD_CHANGES = {
    "set": "set the instruction or the limit of the field {name}",
    "rename": "renamed the field {name} to {to}",
    "drop": "dropped the field {name}",
    "import": "imported the field {name} from {from}",
}


@dataclass(frozen=True)
class FeedbackItem:
    """What a person last said about one image, or one sentence of a lesson in style."""

    id: int
    revision: int  # rises whenever a person changes the keywords, the caption or the field
    image: str  # where the file was; the workspace has its own copy
    keywords: tuple[str, ...]
    caption: str | None
    changed: str  # ISO 8601, UTC
    pending: bool  # the current version has not learned this revision
    field: str | None = None  # the one that a person named; None: the image decides
    has_image: bool = True
    accepted: bool | None = None  # the person took the caption as the model or a file had it; None: it was not recorded

    @property
    def stamp(self) -> str:
        """Differs after any change, also after a deletion and new feedback on the same image."""
        return f"{self.id}.{self.revision}"


@dataclass(frozen=True)
class ReplacedText:
    """A text that kacap wrote over or removed, and did not write itself."""

    replaced: str  # ISO 8601, UTC
    image: str  # empty for a whole table
    place: str  # the file that held it, or "feedback"
    part: str  # caption, keywords, description, alt-text, title or file
    text: str  # for a whole file, the path of its copy


@dataclass(frozen=True)
class Version:
    number: int
    kind: VersionKind
    created: str | None = None  # ISO 8601, UTC; None for a starter that is not copied in yet
    parent: int | None = None  # whose weights it started from
    previous: int | None = None  # what was current when it was made, and so where a rollback goes
    fitted: int = 0  # the nearest ancestor that is no update (perhaps itself), where a rebuild starts
    details: dict[str, Any] = field(default_factory=dict)  # the data, settings and report behind it
    learned: int = 0  # feedback items, its ancestors' included
    current: bool = False
    pruned: bool = False

    @property
    def description(self) -> str:
        """What it is, or what it changed."""
        details = self.details
        if self.kind == "starter":
            return f"the starter model ({details['starter']})" if details else "the starter model"
        if self.kind == "import":
            return f"imported from {details['from']}"
        if self.kind == "fit":
            start = f"the {details['starter']} starter" if "starter" in details else "scratch"
            start = start if self.parent is None else f"version {self.parent}"
            return f"fit from {start} on {details['data']} (captions: {details['captions']:,})"
        if self.kind == "fields":
            return _FIELD_CHANGES[details["change"]].format_map(details)
        if not (report := details.get("report")):
            return f"{self.kind} from version {self.parent}, with no feedback"
        sentences = f"sentences: {report['sentences']:,}, " if report.get("sentences") else ""
        return (
            f"{self.kind} from version {self.parent} (captions: {report['captioned']:,}, "
            f"keywords alone: {report['keywords_only']:,}, {sentences}learned in all: {self.learned:,})"
        )


@dataclass(frozen=True)
class Status:
    version: Version | None  # None when there is neither a stored version nor a starter
    pending: int
    outdated: int  # items that the current version learned, and that were deleted or replaced since
    advice: str | None = None  # how to move to a better starter than the one that the workspace began with


@dataclass(frozen=True)
class UpdateOutcome:
    version: Version | None  # what the update made current; None when it changed nothing
    report: UpdateReport | None  # None when there was nothing to learn

    @property
    def refused(self) -> bool:
        """The updated model was clearly worse, and so was not kept."""
        return self.version is None and self.report is not None

    @property
    def message(self) -> str:
        if self.refused:
            return (
                "The updated model is clearly worse than before, so it was not kept and the feedback is still pending; "
                "look for mistakes with `kacap feedback list`, or keep the model with `kacap update --force`."
            )
        return f"Version {self.version.number} is now current." if self.version else "There was nothing new to learn."

    @property
    def warning(self) -> str | None:
        """Of a model that was kept although its score fell."""
        if not (self.version and self.report and self.report.fell):
            return None
        return f"Version {self.version.number} scored lower than before; read some captions, and roll back if need be."


@dataclass(frozen=True)
class CaptionedFile:
    path: Path
    result: Caption | KacapError
    person_caption: str | None = None  # what a person taught for this very image


@dataclass(frozen=True)
class TaggedFile:
    path: Path
    result: tuple[Keyword, ...] | KacapError


@dataclass(frozen=True)
class SearchResult:
    matches: tuple[Match, ...]  # best first
    failures: dict[Path, ImageError]


@dataclass(frozen=True)
class Conflict:
    """A part of one image's feedback on which the workspace and an archive differ."""

    id: int
    image: str
    part: str  # caption, keywords or field
    ours: str
    theirs: str


@dataclass(frozen=True)
class MergeReport:
    """Counts of an archive's items, by what importing did with them."""

    added: int
    changed: int  # they gained a part that they lacked, or were overwritten
    unchanged: int
    conflicts: tuple[Conflict, ...]


@dataclass(frozen=True)
class GalleryImage:
    id: str
    name: str  # the path below the folder
    path: Path
    status: str  # taught, keywords, file, automatic, doubtful, waiting or unreadable
    caption: str | None  # a person's, else the one beside the image, else the model's
    beside: str | None  # the text of a .txt beside the image that kacap did not write
    feedback: FeedbackItem | None
    problem: str | None
    confidence: float | None = None  # of the caption, if it is the model's
    note: str | None = None  # why a file beside it is not used
    tags: str | None = None  # the keywords in the files beside it, or in its metadata
    from_file: bool = False  # so is its caption
    copies: tuple[str, ...] = ()  # the names of the other files with its pixels
    facts: tuple[tuple[str, str], ...] = ()  # its catalogue's, each with its column
    marked: tuple[Span, ...] = ()  # the doubtful words of its caption
    checked: float | None = None  # the confidence of a caption that is not the model's
    revised: bool = False  # these two are of the call to ``revise`` that gave it: whether that changed anything,
    replaced: FeedbackItem | None = None  # and the feedback before it


@dataclass(frozen=True)
class GalleryPage:
    total: int
    offset: int
    images: tuple[GalleryImage, ...]
    end: str | None  # where the next page begins; None for the last
    unseen: int  # images that a search by what they show cannot find yet


@dataclass(frozen=True)
class GalleryStatus:
    version: Version
    images: int
    read: int  # images whose files have been looked at
    captioned: int  # images that the version has been through
    corrected: int = 0  # of this folder's images, those with a caption that a person wrote or changed
    accepted: int = 0  # with the model's caption, which a person accepted as it was
    keywords_only: int = 0
    files: int = 0  # with the copies
    searchable: int = 0  # by what they show
    edition: str = ""  # differs whenever the folder, the feedback, a field's name or the versions do


@dataclass(frozen=True)
class ExportReport:
    out: Path | None  # None: a .txt beside each image
    by_person: int
    from_files: int  # captions that lay beside the images, by an unknown author
    by_model: int
    kept: int  # texts that were left as they are, because kacap did not write them
    failures: tuple[str, ...]
    left_out: int = 0  # the model's captions below the least confidence asked for
    removed: int = 0  # .txt files that an earlier export had written for images that were left out
    unreviewed: int = 0  # images that a reviewed export left out
    keywords_only: int = 0  # those of them that were taught keywords alone
    outdated: tuple[Path, ...] = ()  # the kept .txt files whose image has a newer caption by a person
    stale: tuple[Path, ...] = ()  # .txt files that kacap wrote earlier for images that a reviewed export left out
    notes: tuple[str, ...] = ()  # on files that were not used, and on what another program will make of the export
    embedded: bool = False  # the captions went into the image files
    reviewed: int = 0  # of the people's captions, those that the model wrote and a person accepted
    doubtful: int = 0  # of the model's
    replaced: int = 0  # texts and tables that were written over, and that ``Workspace.replaced`` lists
    unaudited: int = 0  # of those ``left_out``, the ones that no audit covers
    tagged: int = 0  # images that got the model's keywords

    @property
    def messages(self) -> tuple[str, ...]:
        """A sentence on what was written, and others on what was left out or left alone, if anything."""
        where = f"to {self.out}" if self.out else "into the images" if self.embedded else "beside the images"
        written = (
            f"Exported {plural(self.by_person + self.from_files + self.by_model, 'caption')} {where} (a person's: "
            f"{self.by_person:,}, from their files: {self.from_files:,}, the model's: {self.by_model:,})."
        )
        removed = f"{plural(self.removed, '.txt file')} that kacap had written for them"
        doubted = f"Left out {self.left_out:,} of the model's captions"
        doubted += f", of which no audit covers {self.unaudited:,}" if self.unaudited else " for their low confidence"
        own = self.by_person + self.from_files - self.reviewed
        statuses = (
            f"Written by a person: {own:,}; by the model and reviewed: {self.reviewed:,}; "
            f"unreviewed: {self.by_model:,}, of which doubtful: {self.doubtful:,}."
        )
        counted = {
            statuses: self.by_person + self.from_files + self.by_model,
            f"The model's keywords were written for {plural(self.tagged, 'image')}.": self.tagged,
            f"`kacap replaced` lists what was written over ({self.replaced:,}).": self.replaced,
            f"{doubted}, and removed {removed}." if self.removed else f"{doubted}.": self.left_out,
            f"Left out {plural(self.unreviewed, 'image')} without a person's caption.": self.unreviewed,
            f"Keywords alone are no caption: {self.keywords_only:,} of those had only keywords.": self.keywords_only,
            f"Removed {removed}.": self.removed and not self.left_out,
            f"Existing texts that kacap did not write were kept ({self.kept:,}).": self.kept,
            f"Your caption differs from that of {_some(self.outdated)}.": self.outdated,
            f"An earlier export's text is still in {_some(self.stale)}.": self.stale,
        }
        return (written, *(note for note, count in counted.items() if count), *self.notes[-_NAMED:])


@dataclass(frozen=True)
class AuditItem:
    """A caption that was drawn, and waits for its verdict."""

    number: int  # its image's place among those of the audit
    path: Path
    caption: Caption


@dataclass(frozen=True)
class AuditResult:
    version: int
    outdated: bool
    captions: int  # all that the audit is about
    judged: int
    usable: int  # of those
    waiting: int  # verdicts that do not count yet, since a caption that was drawn before theirs has none
    low: float  # with 95% confidence, the share of all that is usable lies between these two
    high: float
    rate: float
    threshold: float | None  # the confidence from which ``rate`` of the captions are usable, if one is known

    @property
    def bound(self) -> str:
        if not self.judged:
            return f"None of these {plural(self.captions, 'caption')} has a verdict that counts yet."
        if self.judged == self.captions:
            return f"Every caption was judged, and {self.usable:,} of {self.captions:,} are usable."
        low, high = math.floor(round(100 * self.low, 6)), math.ceil(round(100 * self.high, 6))
        return (
            f"Between {low}% and {high}% of these {self.captions:,} captions are usable, with 95% confidence "
            f"({self.usable:,} of the {self.judged:,} that were judged)."
        )

    @property
    def messages(self) -> tuple[str, ...]:
        rate, found = f"{100 * self.rate:g}%", [self.bound]
        if self.waiting:
            found.append(f"Later verdicts ({self.waiting:,}) will count once every caption drawn before them has one.")
        if self.outdated:
            outdated = f"This audit is outdated: it is of the captions that version {self.version} wrote."
            return (*found, f"{outdated} --restart begins one of today's.")
        if self.threshold is not None:
            which = f"those with a confidence of {self.threshold:g} or more" if self.threshold else "all"
            found.append(f"At least {rate} of {which} are usable; `kacap export --audited {self.rate:g}` writes them.")
        elif self.judged:
            found.append(f"The verdicts show no confidence from which {rate} are usable.")
        return tuple(found)


@dataclass(frozen=True)
class Info:
    workspace: Path
    exists: bool
    workspace_bytes: int
    version: int | None
    kind: VersionKind | None
    model: Path | None  # the folder to copy to another machine
    encoder: str | None
    words: int
    feedback: int
    pending: int
    cache: Path
    cache_bytes: int
    decoder: str | None = None
    sources: tuple[dict[str, str], ...] = ()  # the name, terms and credit of each that the model descends from


def _some(files: tuple[Path, ...]) -> str:
    more = f" and {len(files) - _NAMED:,} more" if len(files) > _NAMED else ""
    return ", ".join(file.name for file in files[:_NAMED]) + more


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
