"""A program that answers each line of its stdin with a line, and what Linux says that a process has used."""

from __future__ import annotations

import os
import re
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rig import Failure


def cpu_ns(pid: int) -> int:
    """Of all threads, past and present. The clock's id is what `clock_getcpuclockid` would give."""
    return time.clock_gettime_ns(~pid << 3 | 2)


def status_field(status: Path, name: str) -> int:
    return int(re.findall(rf"^{name}:\s*(\d+)", status.read_text(), re.MULTILINE)[0])


class Child:
    def __init__(self, command: Sequence[str], show_errors: bool = False) -> None:
        self.log = tempfile.TemporaryFile()
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0,
                                        stderr=None if show_errors else self.log, start_new_session=True,
                                        env=os.environ | {"RUST_BACKTRACE": "0"})
        assert self.process.stdin and self.process.stdout
        self.stdin, self.stdout, self.pid = self.process.stdin, self.process.stdout, self.process.pid

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def tell(self, line: str) -> None:
        # A program that has ended is found out by `answer`.
        with suppress(BrokenPipeError):
            self.stdin.write(f"{line}\n".encode())

    def has_answered(self, within_seconds: float) -> bool:
        return bool(select.select([self.stdout], [], [], within_seconds)[0])

    def answer(self, within_seconds: float) -> list[int]:
        line = b""
        while not line.endswith(b"\n"):
            if not self.has_answered(within_seconds):
                raise self.failure(f"no answer in {within_seconds:.0f} s")
            more = os.read(self.stdout.fileno(), 1 << 16)
            if not more:
                raise self.failure(f"ended with status {self.process.wait()}")
            line += more
        try:
            return [int(word) for word in line.split(b" ")]
        except ValueError:
            raise Failure(f"answered {line[:200]!r}") from None

    def failure(self, what: str) -> Failure:
        log = os.pread(self.log.fileno(), 1 << 16, 0).decode(errors="replace")
        # Not the frames of a stack trace, nor Rust's advice on how to get one.
        said = [line for line in log.splitlines() if line and not line.startswith((" ", "\t", "note: "))]
        return Failure(f"{what}: {said[-1][:300]}" if said else what)

    def forget_peak(self) -> None:
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")

    def peak_bytes(self) -> int:
        return status_field(Path(f"/proc/{self.pid}/status"), "VmHWM") * 1024

    def sleeps(self) -> dict[Path, int]:
        """How often each thread has gone to sleep."""
        threads = Path(f"/proc/{self.pid}/task").glob("*/status")
        return {status: status_field(status, "voluntary_ctxt_switches") for status in threads}

    def wake_ups_since(self, sleeps: dict[Path, int]) -> int:
        """A thread that has ended woke for that at least."""
        now = self.sleeps()
        return sum(count - sleeps.get(thread, 0) for thread, count in now.items()) + len(sleeps.keys() - now.keys())

    def finish(self) -> None:
        self.stdin.close()
        self.process.wait()

    def kill(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.process.wait()
        for file in (self.stdin, self.stdout, self.log):
            file.close()
