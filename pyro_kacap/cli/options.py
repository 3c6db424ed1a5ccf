"""Options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pyro_kacap.cli.terminal import note

if TYPE_CHECKING:
    from pyro_kacap import Workspace


class _Path(click.Path):
    """The shells of Windows leave "~" to the program."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)  # noqa: PTH111


# The API checks that paths exist, so that a missing file is a failure (exit 1) and not wrong usage (exit 2).
PATH = _Path(path_type=Path, readable=False)

_WORKSPACE_KEY = "pyro_kacap.workspace"
_KEYWORDS = 'Words or phrases, as: dog, red ball. Quote one that holds a comma: "Rivera, Ana", ball.'


def _remember_workspace(ctx: click.Context, _option: click.Parameter, folder: Path | None) -> None:
    if folder is not None:
        ctx.meta[_WORKSPACE_KEY] = folder  # shared by nested commands, so the option can stand anywhere


def _join_keywords(_ctx: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> str | None:
    return ", ".join(given) if given else None


_workspace_option = click.option(
    "--workspace",
    type=PATH,
    metavar="DIR",
    expose_value=False,
    callback=_remember_workspace,
    help="Where models and feedback live.  [default: KACAP_WORKSPACE, else the nearest .kacap]",
)
paths_argument = click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
terms_option = click.option("--terms", type=PATH, metavar="FILE", help="A controlled list to choose keywords from.")
keywords_option = click.option("--keywords", multiple=True, callback=_join_keywords, metavar="TEXT", help=_KEYWORDS)
device_option = click.option("--device", default="auto", help="cpu, cuda or mps; auto takes a GPU if there is one.")
seed_option = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="The random seed.")
images_option = click.option("--images", type=PATH, metavar="DIR", help="The folder that holds the images.")
caption_column_option = click.option("--caption-column", metavar="NAME", help="The column that holds the captions.")
id_column_option = click.option("--id-column", metavar="NAME", help="The column whose ids the images are named by.")
keywords_column_option = click.option(
    "--keywords-column", metavar="NAME", help="The column of subject terms, as keywords."
)
facts_option = click.option(
    "--facts", multiple=True, metavar="COLUMNS", help='Columns that the model sees, as "title, maker, date".'
)
instruction_option = click.option("--instruction", metavar="TEXT", help='What to write, as "Describe the colours."')
ignore_option = click.option(
    "--ignore", multiple=True, metavar="PATTERN", help='Leave out such files or folders, as "*_thumb.*".'
)
version_option = click.option("--version", type=int, metavar="N", help="A model version.  [default: the current one]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def accept_workspace(command: click.Command) -> click.Command:
    """Give ``--workspace`` to a command and to all below it."""
    for child in getattr(command, "commands", {}).values():
        accept_workspace(child)
    return _workspace_option(command)


def field_option(meaning: str) -> Callable:
    return click.option("--field", metavar="NAME", help=f"{meaning}  [default: the image decides]")


def rate_option(name: str, default: float | None, meaning: str) -> Callable:
    return click.option(name, type=click.FloatRange(0, 1, min_open=True), default=default, metavar="RATE", help=meaning)


def style_options(command: Callable) -> Callable:
    for option in (
        ignore_option,
        click.option("--suffix", metavar="TEXT", help="Literal text after each caption."),
        click.option("--trigger", metavar="TEXT", help="Literal text before each caption, which is never learned."),
        instruction_option,
        click.option("--max-chars", type=click.IntRange(min=1), metavar="N", help="The most characters in a caption."),
        click.option("--max-words", type=click.IntRange(min=1), metavar="N", help="The most words, keywords too."),
        click.option("--prefix", metavar="TEXT", help="The opening words, which the model continues."),
        click.option("--exclude", multiple=True, callback=_join_keywords, metavar="TEXT", help="Words not to write."),
    ):
        command = option(command)
    return command


def open_workspace() -> "Workspace":
    """The running command's workspace, announced on standard error."""
    from pyro_kacap import Workspace  # not needed for --help

    workspace = Workspace(click.get_current_context().meta.get(_WORKSPACE_KEY))
    status = workspace.status()
    if (version := status.version) is None:
        note(f"Workspace {workspace.folder}, no model yet")
    else:
        starter = " (the starter)" if version.kind == "starter" else ""
        note(f"Workspace {workspace.folder}, version {version.number}{starter}")
    if status.advice and click.get_current_context().command.name != "use":
        note(status.advice)
    return workspace
