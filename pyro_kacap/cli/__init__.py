"""The ``kacap`` command: parse, call the API, print."""

import re
from typing import Any

import click

from pyro_kacap import KacapError
from pyro_kacap.cli.audit import audit
from pyro_kacap.cli.captions import caption, export
from pyro_kacap.cli.evaluation import analyze, evaluate
from pyro_kacap.cli.feedback import feedback, serve, teach
from pyro_kacap.cli.fields import fields
from pyro_kacap.cli.looking import check, keywords, search
from pyro_kacap.cli.maintenance import clear, history, import_model, info, prune, replaced, rollback, use
from pyro_kacap.cli.options import accept_workspace
from pyro_kacap.cli.terminal import printable, showing_log, use_utf8
from pyro_kacap.cli.training import fit, update

_NO_MEMORY = re.compile(
    r"allocate memory|out of memory|bad_alloc|failed to map segment|can't start new thread", re.IGNORECASE
)


class _Kacap(click.Group):
    """Turns every failure that a user can put right into one sentence."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        use_utf8()
        # On Windows, click would expand wildcards, ~ and variables in keywords and captions too.
        return super().main(*args, windows_expand_args=False, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with showing_log():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(1)
        except BrokenPipeError:
            raise  # click leaves quietly
        except Exception as error:
            if _is_lack_of_memory(error):
                raise click.ClickException(
                    "There is too little memory; close other programs, or raise its limit."
                ) from error
            if isinstance(error, OSError):
                where = f"Cannot use {error.filename}: " if error.filename else ""
                raise click.ClickException(printable(f"{where}{error.strerror or error}.")) from error
            if isinstance(error, KacapError):
                raise click.ClickException(printable(str(error))) from error
            raise


def _is_lack_of_memory(error: BaseException | None) -> bool:
    """Libraries pass it on in errors of their own."""
    if error is None or isinstance(error, click.ClickException):
        return False
    said = not isinstance(error, KacapError) and _NO_MEMORY.search(str(error))
    return isinstance(error, MemoryError) or bool(said) or _is_lack_of_memory(error.__cause__)


@accept_workspace
@click.group(
    cls=_Kacap,
    commands=[
        *(caption, teach, update, serve, fit, check, keywords, search, audit, export, evaluate, analyze),
        *(feedback, replaced, fields, use, history, rollback, import_model, prune, info, clear),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="pyro-kacap", prog_name="kacap")
def main() -> None:
    """Caption images with the keywords that you type, and teach the model your field.

    \b
      kacap caption photo.jpg
      kacap caption tile.png --keywords "runway, jet"
      kacap teach tile.png --caption "A jet waits on the runway."
      kacap update
      kacap serve photos/

    Results go to standard output, in UTF-8 and one to a line; notes and warnings go to standard error. The exit code
    is 1 after a failure, a refused update, Ctrl-C or a batch in which some image failed, and 2 after wrong usage.
    """
