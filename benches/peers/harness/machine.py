"""Says what the race ran on."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path


def describe() -> str:
    models = re.findall(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}, "
            f"{gibibytes:.0f} GiB, Linux {platform.release().split('-')[0]}")
