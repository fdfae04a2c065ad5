"""What the scripts share: the cache outside the checkout, and running other programs."""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


class Failure(Exception):
    """An error whose text is all that the user needs."""


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pulsarcat-rig"


def cached(name: str, build: Callable[[Path], None]) -> Path:
    """Returns the cache's folder `name`, which `build` fills once, however many processes ask at a time."""
    folder = cache() / name
    complete = folder / ".complete"
    if not complete.exists():
        cache().mkdir(parents=True, exist_ok=True)
        with open(cache() / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                complete.touch()
    return folder


def program(name: str, advice: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise Failure(f"`{name}` is not on the PATH: {advice}")
    return path


def step(doing: str, command: Sequence[str | Path]) -> None:
    """Runs a command, showing its output only if it fails. Stdout stays free for the script's own answer."""
    print(f"{doing}...", file=sys.stderr)
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise Failure(f"{doing} failed:\n{done.stdout[-6000:]}")


def run_script(main: Callable[[], None]) -> None:
    try:
        main()
    except (Failure, OSError) as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
