"""The process behind a task. It reads its order as JSON, and reports changes to the task as lines of JSON."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from pyro_kacap import progress
from pyro_kacap.errors import KacapError
from pyro_kacap.workspace import Workspace


def learn(workspace: Workspace, device: str) -> str:
    outcome = workspace.update(device=device)
    if outcome.refused:
        raise KacapError(outcome.message)
    return outcome.message


def export(workspace: Workspace, device: str, paths: list[str], out: str | None, format: str, reviewed: bool) -> str:
    report = workspace.export(map(Path, paths), format=format, out=out, reviewed=reviewed, device=device)
    failures = [f"{len(report.failures):,} failed, such as this: {report.failures[0]}"] if report.failures else []
    return " ".join([*report.messages, *failures])


def report(**changes: Any) -> None:
    print(json.dumps(changes), flush=True)


def main() -> None:
    if hasattr(os, "nice"):
        os.nice(5)  # typing comes first
    order = json.load(sys.stdin)
    progress.listener.set(lambda stage, done, total: report(stage=stage, done=done, total=total))
    try:
        workspace, work = Workspace(order.pop("workspace")), order.pop("kind")
        report(state="done", message=learn(workspace, **order) if work == "learn" else export(workspace, **order))
    except (KacapError, OSError) as error:
        report(state="failed", message=str(error))
    except KeyboardInterrupt:
        sys.exit(1)


if __name__ == "__main__":
    main()
