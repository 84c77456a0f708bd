"""Steps for a process to import. It loads neither pytest nor Redis's fixtures, so that it starts quickly."""

import ctypes
import os
import signal
import subprocess
import threading
from pathlib import Path

from pydantic import BaseModel

import rdurable


class Page(BaseModel):
    text: str


class HttpError(OSError):
    """Cannot be pickled: its constructor does not take its `args`, and it holds a lock."""

    def __init__(self, status, *, url):
        super().__init__(f"{url} gave {status}")
        self.status, self.lock = status, threading.Lock()


def whoami():
    step = rdurable.current_step()
    print("printed by a step")
    return [os.getpid(), step.name, step.attempt, step.idempotency_key]


async def double(page: Page, times=2) -> Page:
    return Page(text=page.text * times)


def fail(how):
    class Local(KeyError):
        pass

    attempt = rdurable.current_step().attempt
    match how:
        case "final":
            raise rdurable.NonRetryableError("no", details={"why": 1})
        case "later" if attempt == 1:
            raise rdurable.RetryAfter("1ms")
        case "http":
            raise HttpError(503 if attempt == 1 else 404, url="/x") from TimeoutError()
        case "local":
            raise Local("k")
        case "exit":
            raise SystemExit(3)
        case "unpicklable":
            return threading.Lock()
        case "huge":
            return "x" * 10**6
        case "killed" if attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        case "gone":
            os._exit(7)
    return attempt


def hold_the_gil(path):
    """Note this process and a child of it, and then sleep in C without releasing the GIL."""
    child = subprocess.Popen(["sleep", "60"])
    Path(f"{path}.new").write_text(f"{os.getpid()} {child.pid}")
    os.rename(f"{path}.new", path)
    ctypes.PyDLL(None).sleep(60)


@rdurable.task(executor="process")
def stuck(path: str) -> None:
    hold_the_gil(path)


@rdurable.task(executor="process")
def pid(*, offset: int = 0) -> int:
    return os.getpid() + offset
