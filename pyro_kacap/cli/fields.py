"""``kacap fields``."""

from dataclasses import asdict
from pathlib import Path

import click

from pyro_kacap import Field
from pyro_kacap.cli import options
from pyro_kacap.cli.terminal import json_result, note, result


@click.group()
def fields() -> None:
    """List, set, rename, drop or share fields.

    A field is what updates taught about one kind of image. `kacap rollback` undoes a change.
    """


@fields.command("list")
@options.json_option
def list_fields(as_json: bool) -> None:
    """Print each field's name, and its counts of images, sentences and units.

    --json adds its instruction and its limit. Fields that are not yet learned come last.
    """
    workspace = options.open_workspace()
    found, waiting = workspace.fields(), workspace.unlearned_fields()
    if not found and not waiting:
        note("This version has no fields. Teach one with `kacap teach --field NAME` and `kacap update`.")
    for field in found:
        if as_json:
            json_result(asdict(field) | {"learned": True})
        else:
            result(field.name, field.images, field.sentences, field.units)
    for name, items in waiting.items():
        if as_json:
            json_result(asdict(Field(name, 0, 0, 0)) | {"learned": False, "pending": items})
        else:
            result(name, 0, 0, 0, f"not yet learned ({items:,} pending)")


@fields.command("set")
@click.argument("name")
@options.instruction_option
@click.option("--max-chars", type=click.IntRange(min=0), metavar="N", help="The most characters in a caption.")
def set_field(name: str, instruction: str | None, max_chars: int | None) -> None:
    """Keep an instruction or a limit with a field, taught or not.

    Its captions follow them wherever no others are given. An empty instruction, or a limit of 0, removes it.
    """
    if instruction is None and max_chars is None:
        raise click.UsageError("Give --instruction, --max-chars or both.")
    version = options.open_workspace().set_field(name, instruction=instruction, max_chars=max_chars)
    result(f"Set {name}. Version {version.number} is current.")


@fields.command()
@click.argument("old")
@click.argument("new")
@click.option("--merge", is_flag=True, help="Make it one with a field that is called NEW already.")
def rename(old: str, new: str, merge: bool) -> None:
    """Rename a field, in the model and in its feedback."""
    version = options.open_workspace().rename_field(old, new, merge=merge)
    result(f"Renamed {old} to {new}. Version {version.number} is current.")


@fields.command()
@click.argument("name")
def drop(name: str) -> None:
    """Make a version without a field.

    The field's feedback is kept, and is pending again.
    """
    result(f"Dropped {name}. Version {options.open_workspace().drop_field(name).number} is now current.")


@fields.command("export")
@click.argument("name")
@click.argument("file", type=options.PATH)
def export_field(name: str, file: Path) -> None:
    """Write a field to a small file that holds no image."""
    options.open_workspace().export_field(name, file)
    result(f"Exported {name} to {file}.")


@fields.command("import")
@click.argument("file", type=options.PATH)
@click.option("--as", "name", metavar="NAME", help="Its name here.  [default: the one in FILE]")
def import_field(file: Path, name: str | None) -> None:
    """Add a field from `kacap fields export` to the current model."""
    version = options.open_workspace().import_field(file, name)
    result(f"Imported {version.details['name']}. Version {version.number} is now current.")
