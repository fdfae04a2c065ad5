"""The race's harness. It builds on `scripts/rig`, which `race` puts on the path."""

from __future__ import annotations

import sys
import time
from pathlib import Path

PEERS = Path(__file__).resolve().parents[1]
STARTED = time.monotonic()


def say(news: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - STARTED), 60)
    print(f"[{minutes:2}:{seconds:02}] {news}", file=sys.stderr, flush=True)
