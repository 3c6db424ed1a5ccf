"""Updates and exports, one at a time, each in a process of its own: Pyro's handlers are global to a process.

That process runs ``worker``. It reads its order as JSON, and reports changes to the task as lines of JSON.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from pyro_kacap import ConflictError, Workspace
from pyro_kacap.web.schemas import ExportRequest, Task

_INTERRUPTED = "The last Learn was stopped before it finished. No feedback is lost; press Learn to start it again."
_CRASHED = "It stopped unexpectedly, and no feedback is lost; see the terminal, and try again."


class Tasks:
    def __init__(self, workspace: Workspace, images: Path, device: str, threads: int) -> None:
        self._workspace, self._images, self._device, self._threads = workspace, images, device, threads
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        # The mark names the version that an unfinished update began from. A server that follows one holds the lock.
        self._mark = workspace.folder / "unfinished-learn"
        self._following = FileLock(workspace.folder / "unfinished-learn.lock", blocking=False, thread_local=False)
        self.last = self._interrupted()

    def running(self) -> bool:
        return self.last is not None and self.last.state == "running"

    def require_idle(self) -> None:
        if self.running():
            raise ConflictError("kacap is still learning or exporting; wait for that to finish.")

    def start(self, kind: Literal["learn", "export"], asked: ExportRequest | None = None, **arguments: Any) -> Task:
        with self._lock, ExitStack() as held:
            self.require_idle()
            if kind == "learn":
                with suppress(Timeout):
                    held.enter_context(self._following)
                self._mark.write_text(self._version())
            self._process = subprocess.Popen(
                # -P: the working folder may be the user's data, and nothing in it is to be imported.
                [sys.executable, "-P", "-m", "pyro_kacap.web.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                encoding="ascii",
                errors="replace",
                env={**os.environ, "OMP_NUM_THREADS": str(self._threads)},
            )
            task = self.last = Task(number=self.last.number + 1 if self.last else 1, kind=kind, export=asked)
            order = json.dumps(
                [kind, str(self._workspace.folder), str(self._images), {"device": self._device, **arguments}]
            )
            following = self._process, order, task, held.pop_all()
            threading.Thread(target=self._follow, args=following, daemon=True).start()
            return task

    def stop(self) -> None:
        """A stopped update or export leaves the workspace as it was."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def _follow(self, process: subprocess.Popen[str], order: str, task: Task, held: ExitStack) -> None:
        assert process.stdin and process.stdout
        with held, suppress(OSError), process:
            process.stdin.write(order)
            process.stdin.close()
            for line in process.stdout:
                with suppress(ValueError, TypeError):  # a library's stray print
                    task = Task(**task.model_dump() | json.loads(line))
                    if task.state == "running":
                        self.last = task
            if task.kind == "learn" and task.state != "running":
                self._mark.unlink(missing_ok=True)
        self.last = (
            task.model_copy(update={"state": "failed", "message": _CRASHED}) if task.state == "running" else task
        )

    def _interrupted(self) -> Task | None:
        with suppress(OSError):  # there is no mark, or another server holds the lock
            if self._mark.read_text() == self._version() and self._workspace.status().pending:
                with self._following:
                    return Task(number=0, kind="learn", state="failed", message=_INTERRUPTED, interrupted=True)
        return None

    def _version(self) -> str:
        version = self._workspace.status().version
        return str(version and version.number)
