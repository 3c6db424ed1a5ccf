"""The process that carries out one of the page's tasks."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyro_kacap import EditedTableError, KacapError, Workspace, on_progress

_NAMED = 50  # files in a question

Changes = dict[str, object]  # to the task


def learn(workspace: Workspace, images: Path, arguments: dict[str, Any]) -> Changes:
    outcome = workspace.update(**arguments)
    check = outcome.report.check if outcome.report else None
    message = " ".join(filter(None, [outcome.message, check, outcome.warning]))
    if outcome.refused:
        raise KacapError(message)
    return {
        "message": message,
        "warning": bool(outcome.warning),
        "advice": outcome.report.advice if outcome.report else (),
    }


def export(workspace: Workspace, images: Path, arguments: dict[str, Any]) -> Changes:
    def question(kind: str, files: Sequence[Path]) -> dict[str, object]:
        names = [os.fsencode(os.path.relpath(file, images)).decode("utf-8", "replace") for file in files[:_NAMED]]
        return {"kind": kind, "count": len(files), "names": names}

    try:
        report = workspace.export(**arguments)
    except EditedTableError as error:
        message = f"Nothing was exported, since {error.table.name} was edited, or is not kacap's."
        return {"state": "failed", "message": message, "questions": [question("table", [error.table])]}
    failures = [f"{len(report.failures):,} failed, such as this: {report.failures[0]}"] if report.failures else []
    left = {"outdated": report.outdated, "stale": report.stale if arguments["format"] == "txt" else ()}
    return {
        "message": " ".join([*report.messages, *failures]),
        "warning": bool(failures),
        "questions": [question(kind, files) for kind, files in left.items() if files],
    }


def _report(changes: Changes) -> None:
    print(json.dumps(changes), flush=True)


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(5)  # typing comes first
    try:
        kind, folder, images, arguments = json.load(sys.stdin)
        with on_progress(lambda stage, done, total: _report({"stage": stage, "done": done, "total": total})):
            _report(
                {"state": "done"} | (learn if kind == "learn" else export)(Workspace(folder), Path(images), arguments)
            )
    except (BrokenPipeError, KeyboardInterrupt):  # the server is gone
        sys.exit(1)
    except (KacapError, OSError) as error:
        _report({"state": "failed", "message": str(error).encode("utf-8", "replace").decode()})
