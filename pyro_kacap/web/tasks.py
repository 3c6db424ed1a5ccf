"""Updates and exports, one at a time, each in a process of its own: Pyro's handlers are global to a process."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any, Literal

from pyro_kacap.web.schemas import Task
from pyro_kacap.workspace.feedback import ConflictError


class Tasks:
    def __init__(self, threads: int) -> None:
        self.last: Task | None = None
        self._threads, self._lock = threads, threading.Lock()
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
                [sys.executable, "-P", "-m", "pyro_kacap.web.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                encoding="ascii",
                errors="replace",
                env={**os.environ, "OMP_NUM_THREADS": str(self._threads)},
            )
            task = self.last = Task(number=self.last.number + 1 if self.last else 1, kind=kind)
            order = json.dumps({"kind": kind, **arguments})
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
