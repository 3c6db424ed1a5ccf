"""``kacap caption`` and ``kacap export``."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from pyro_kacap import Caption, KacapError, export_formats
from pyro_kacap.cli import options
from pyro_kacap.cli.terminal import Failures, json_result, note, result, wants_progress

_OF_METADATA = "embed", "metadata_field", "sidecar_name"


@click.command()
@options.paths_argument
@options.keywords_option
@click.option(
    "--keywords-file",
    type=options.PATH,
    metavar="TABLE",
    help="A table with the columns image, and keywords, prefix or facts. An image that it lacks gets none.",
)
@options.id_column_option
@options.keywords_column_option
@options.facts_option
@click.option("--tags", is_flag=True, help="Take each image's keywords from the files beside it, or its metadata.")
@click.option("--keep-order", is_flag=True, help="Use the keywords in the order given.")
@click.option(
    "--record/--no-record",
    default=None,
    help="Keep the keywords as feedback.  [default: for one file, but not for a batch]",
)
@click.option(
    "--beam",
    type=click.IntRange(1, 64),
    metavar="N",
    help="The width of the beam search; 1 is greedy.  [default: 4, or adaptive for the insertion decoder]",
)
@click.option("--stages", is_flag=True, help="Show the caption growing, a line for each pass of the decoder.")
@click.option("--alternatives", type=click.IntRange(0, 63), metavar="N", help="Print the N next best captions too.")
@options.field_option("The taught field to write captions for.")
@options.style_options
@options.json_option
@options.device_option
def caption(
    paths: tuple[Path, ...], beam: int | None, stages: bool, alternatives: int | None, as_json: bool, **choices: Any
) -> None:
    """Caption image files or folders.

    Every keyword is certain to appear in the caption. One file prints its caption alone; a batch prints a path, a tab
    and a caption on each line, and names each bad file and goes on. Its captions are kept, so a rerun skips them.

    A caption that is past --max-chars is written anew as a shorter one, and never cut. Excluding "dog" does not exclude
    "dogs". Keywords that an exclusion or a limit rules out are an error for that image.

    --json gives image, caption, keywords, words (each with text, keyword, support and uncertainty), alternatives,
    unfamiliar, warnings, field, confidence, and person_caption, which is what a person taught for this very image.
    """
    if (choices["keywords"] is not None) + (choices["keywords_file"] is not None) + choices["tags"] > 1:
        raise click.UsageError("Give only one of --keywords, --keywords-file and --tags.")
    if choices["keywords_file"] is None and any(choices[name] for name in ("facts", "keywords_column", "id_column")):
        raise click.UsageError("--facts, --keywords-column and --id-column name columns of --keywords-file; give one.")
    if alternatives:
        beam = max(beam or 4, alternatives + 1)
    captioned = options.open_workspace().caption(
        paths, beam=beam, uncertainty=as_json, progress=wants_progress(), distributed=True, **choices
    )
    one_file = len(paths) == 1 and paths[0].is_file()
    with Failures() as failures:
        for file in captioned:
            if isinstance(found := file.result, KacapError):
                failures.add(file.path, found)
                continue
            for warning in found.warnings:
                note(f"Warning: {warning}" if one_file else f"Warning: {file.path}: {warning}")
            if as_json:
                row = as_row(file.path, found, file.person_caption, alternatives)
                json_result(row | ({"stages": found.stages} if stages else {}))
                continue
            for text in (*(found.stages[:-1] if stages else ()), found.text, *found.alternatives[: alternatives or 0]):
                result(*([] if one_file else [file.path]), text)


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=options.PATH)
@click.option(
    "--format",
    type=click.Choice([*export_formats()]),
    help=f"In that order: {', '.join(each.title for each in export_formats().values())}.  [default: by --out, or txt]",
)
@click.option("--out", type=options.PATH, help="The file or folder to write.  [default: beside the images]")
@click.option("--extension", metavar=".EXT", help="Of the text files.  [default: .txt]")
@click.option("--embed", is_flag=True, help="Write the XMP into the JPEG, PNG and TIFF files themselves.")
@click.option(
    "--into", type=options.PATH, metavar="TABLE", help="Fill the caption column of your own CSV or xlsx file."
)
@options.id_column_option
@options.caption_column_option
@options.keywords_column_option
@options.facts_option
@click.option("--status-column", metavar="NAME", help="A table's column for person, reviewed, unreviewed or doubtful.")
@click.option(
    "--metadata-field",
    type=click.Choice(["description", "alt-text", "title"]),
    multiple=True,
    help="Where in the metadata the caption goes; can be repeated.  [default: description]",
)
@click.option(
    "--sidecar-name",
    type=click.Choice(["stem", "name"]),
    help="a.xmp, or a.jpg.xmp.  [default: like those that are there]",
)
@click.option("--reviewed", is_flag=True, help="Only captions that a person wrote or accepted.")
@click.option("--overwrite", is_flag=True, help="Replace any text, and write into signed photos too.")
@click.option(
    "--replace", is_flag=True, help="Replace an edited table, or a .txt whose image you have captioned since."
)
@click.option("--remove-stale", is_flag=True, help="Remove the .txt files that kacap wrote for images left out.")
@click.option(
    "--min-confidence",
    type=click.FloatRange(0, 1),
    default=0.0,
    metavar="X",
    help="Leave out the model's captions whose confidence is below X.",
)
@options.rate_option("--audited", None, "Of the model's captions, only those that an audit shows usable at this rate.")
@click.option(
    "--model-keywords",
    type=click.IntRange(0, 100),
    default=0,
    metavar="N",
    help="Write up to N of the model's keywords too, apart from a person's.",
)
@options.terms_option
@options.field_option("The taught field to write captions for.")
@options.style_options
@options.device_option
def export(paths: tuple[Path, ...], **choices: Any) -> None:
    """Write out the captions of files or folders.

    A person's caption wins over the model's. Images with neither are captioned now. With no PATH, every image that
    was taught, or captioned in a batch, is exported.
    """
    report = options.open_workspace().export(paths or None, progress=wants_progress(), distributed=True, **choices)
    written, *notes = report.messages
    result(written)
    for line in notes:
        note(line)
    if report.kept:
        yours = "--replace writes your captions over those that differ; " * bool(report.outdated)
        note(f"{yours}--overwrite replaces all that were kept.")
    if report.stale and not (choices["format"] == "xmp" or any(map(choices.get, _OF_METADATA))):
        note("--remove-stale removes the earlier export's files.")
    if report.failures:
        click.get_current_context().exit(1)


def as_row(path: Path, written: Caption, by_person: str | None, alternatives: int | None = None) -> dict[str, object]:
    return {
        "image": str(path),
        "caption": written.text,
        "keywords": written.keywords,
        "words": [asdict(word) for word in written.words],
        "alternatives": written.alternatives[:alternatives],
        "unfamiliar": written.unfamiliar,
        "warnings": written.warnings,
        "field": written.field,
        "confidence": written.confidence,
        "person_caption": by_person,
    }
