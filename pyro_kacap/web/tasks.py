"""Updates and exports, one at a time, each in a process of its own: Pyro's handlers are global to a process.

That process runs this module. It reads its order as JSON, and reports changes to the task as lines of JSON.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pyro_kacap import ConflictError, KacapError, Workspace, on_progress
from pyro_kacap.web.schemas import Task


class Tasks:
    def __init__(self, workspace: Path, device: str, threads: int) -> None:
        self.last: Task | None = None
        self._workspace, self._device, self._threads, self._lock = workspace, device, threads, threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def running(self) -> bool:
        return self.last is not None and self.last.state == "running"

    def require_idle(self) -> None:
        if self.running():
            raise ConflictError("kacap is still learning or exporting; wait for that to finish.")

    def start(self, kind: Literal["learn", "export"], **arguments: Any) -> Task:
        with self._lock:
            self.require_idle()
            self._process = subprocess.Popen(
                # -P: the working folder may be the user's data, and nothing in it is to be imported.
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                encoding="ascii",
                errors="replace",
                env={**os.environ, "OMP_NUM_THREADS": str(self._threads)},
            )
            task = self.last = Task(number=self.last.number + 1 if self.last else 1, kind=kind)
            order = json.dumps([kind, str(self._workspace), {"device": self._device, **arguments}])
            threading.Thread(target=self._follow, args=(self._process, order, task), daemon=True).start()
            return task

    def stop(self) -> None:
        """A stopped update or export leaves the workspace as it was."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def _follow(self, process: subprocess.Popen[str], order: str, task: Task) -> None:
        assert process.stdin and process.stdout
        with suppress(OSError), process:
            process.stdin.write(order)
            process.stdin.close()
            for line in process.stdout:
                with suppress(ValueError, TypeError):  # a library's stray print
                    task = task.model_copy(update=dict(json.loads(line)))
                    if task.state == "running":
                        self.last = task
        if task.state == "running":
            message = "It stopped unexpectedly, and no feedback is lost; see the terminal, and try again."
            task = task.model_copy(update={"state": "failed", "message": message})
        self.last = task


def _run(kind: str, folder: str, arguments: dict[str, Any]) -> dict[str, object]:
    """Returns the last changes to the task."""
    if kind == "learn":
        outcome = Workspace(folder).update(**arguments)
        check = outcome.report.check if outcome.report else None
        message = " ".join(filter(None, [outcome.message, check, outcome.warning]))
        if outcome.refused:
            raise KacapError(message)
        return {"message": message, "warning": bool(outcome.warning)}
    report = Workspace(folder).export(**arguments)
    failures = [f"{len(report.failures):,} failed, such as this: {report.failures[0]}"] if report.failures else []
    return {"message": " ".join([*report.messages, *failures])}


def _report(**changes: Any) -> None:
    print(json.dumps(changes), flush=True)


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(5)  # typing comes first
    try:
        with on_progress(lambda stage, done, total: _report(stage=stage, done=done, total=total)):
            _report(state="done", **_run(*json.load(sys.stdin)))
    except (KacapError, OSError) as error:
        _report(state="failed", message=str(error))
    except KeyboardInterrupt:
        sys.exit(1)
