"""``kacap info`` and ``kacap clear-cache``."""

from dataclasses import asdict
from pathlib import Path

import click

from pyro_kacap import cache
from pyro_kacap.cli import options
from pyro_kacap.cli.terminal import json_result, result


@click.command()
@options.json_option
@options.workspace_option
def info(as_json: bool) -> None:
    """Show the workspace, its current model, its feedback and the cache."""
    found = options.open_workspace().info()
    if as_json:
        json_result({name: str(value) if isinstance(value, Path) else value for name, value in asdict(found).items()})
        return
    result(f"Workspace:  {found.workspace} ({_size(found.workspace_bytes) if found.exists else 'not created yet'})")
    if found.version is not None:
        result(f"Model:      version {found.version} ({found.kind}), {found.words:,} words, in {found.model}")
        result(f"Encoder:    {found.encoder}")
    result(f"Feedback:   {found.feedback:,}, of which {found.pending:,} pending")
    result(f"Cache:      {found.cache} ({_size(found.cache_bytes)})")


@click.command("clear-cache")
@options.workspace_option
def clear_cache() -> None:
    """Delete the cached image features, which all workspaces share.

    They are computed again when needed. Models and feedback are not touched.
    """
    result(f"Freed {_size(cache.clear_cache())} in {cache.cache_folder()}.")


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
