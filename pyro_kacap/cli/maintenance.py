"""Looking after a workspace: its versions, ``replaced``, ``info`` and ``clear-cache``."""

from dataclasses import asdict, astuple
from datetime import datetime
from pathlib import Path

import click

from pyro_kacap import cache_folder, clear_cache
from pyro_kacap.cli import options
from pyro_kacap.cli.terminal import json_result, note, result


@click.command()
@options.json_option
def history(as_json: bool) -> None:
    """Show what each version learned from.

    The current version is marked with *.
    """
    for version in options.open_workspace().history():
        if as_json:
            json_result(asdict(version))
            continue
        made = f"{datetime.fromisoformat(version.created).astimezone():%Y-%m-%d %H:%M}" if version.created else ""
        mark, pruned = "*" if version.current else " ", " (pruned)" if version.pruned else ""
        result(f"{mark} {version.number:>3}  {made:16}  {version.description}{pruned}")


@click.command()
@click.argument("version", type=int, required=False)
def rollback(version: int | None) -> None:
    """Make an earlier version current.

    By default that is the one which the current version replaced. No feedback is lost: what VERSION has not learned
    is pending again.
    """
    result(f"Version {options.open_workspace().rollback(version).number} is now current.")


@click.command()
@click.argument("starter", type=click.Choice(["vlm", "vlm-small", "mc3"]))
def use(starter: str) -> None:
    """Make a starter model current.

    vlm is pretrained, and knows most everyday things. vlm-small is faster and less exact. mc3 is far faster, knows
    photos of people and dogs, and is for research only. Feedback stays, and is pending.
    """
    result(f"Version {options.open_workspace().use(starter).number} is now current.")


@click.command("import")
@click.argument("folder", type=options.PATH)
def import_model(folder: Path) -> None:
    """Copy in a model's folder, or a zip of it, as a new version.

    `kacap info` names the current model's folder on the machine that has it.
    """
    result(f"Version {options.open_workspace().import_model(folder).number} is now current.")


@click.command()
@click.option("--keep", type=click.IntRange(min=0), default=3, metavar="N", help="How many of the newest to keep.")
def prune(keep: int) -> None:
    """Remove the weights of old versions.

    The current version stays, and so do the fitted versions that `update --rebuild` needs. History and feedback are
    not touched.
    """
    removed = options.open_workspace().prune(keep)
    result(f"Pruned versions: {', '.join(map(str, removed))}." if removed else "Nothing to prune.")


@click.command()
@click.option("--forget", is_flag=True, help="Delete them all, for good.")
@options.json_option
def replaced(forget: bool, as_json: bool) -> None:
    """List the texts that an export or newer feedback took the place of.

    Each line has the time, the image, where the text was, which part it was, and the text.
    """
    workspace = options.open_workspace()
    if forget:
        result(f"Deleted the replaced texts ({workspace.forget_replaced():,}).")
        return
    if not (texts := workspace.replaced()):
        note("No text has been replaced.")
    for text in texts:
        json_result(asdict(text)) if as_json else result(*astuple(text))


@click.command()
@options.json_option
def info(as_json: bool) -> None:
    """Show the workspace, its current model, its feedback and the cache."""
    found = options.open_workspace().info()
    if as_json:
        json_result({name: str(value) if isinstance(value, Path) else value for name, value in asdict(found).items()})
        return
    result(f"Workspace:  {found.workspace} ({_size(found.workspace_bytes) if found.exists else 'not created yet'})")
    if found.version is not None:
        words = f" {found.words:,} words," if found.words else ""
        result(f"Model:      version {found.version} ({found.kind}, {found.decoder}),{words} in {found.model}")
        result(f"Encoder:    {found.encoder}")
    for source in found.sources:
        result(f"Source:     {source.get('name')}: {source.get('terms')}. Credit: {source.get('credit')}")
    result(f"Feedback:   {found.feedback:,}, of which {found.pending:,} pending")
    result(f"Cache:      {found.cache} ({_size(found.cache_bytes)})")


@click.command("clear-cache")
def clear() -> None:
    """Delete the cached image features, which all workspaces share.

    They are computed again when needed. Models and feedback are not touched.
    """
    result(f"Freed {_size(clear_cache())} in {cache_folder()}.")


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
