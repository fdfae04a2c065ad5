"""Who races, on which workloads, and with which settings. README.md says how the peers' were chosen."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from rig import Failure

from . import builds, say
from .builds import Built
from .workloads import NAMES, Workload

Settings = Mapping[str, int | str]


def all_but(*names: str) -> frozenset[str]:
    return frozenset(NAMES) - {*names}


@dataclass(frozen=True)
class Entrant:
    name: str
    title: str
    role: Literal["driver", "command", "official", "crate", "floor"]
    build: Callable[[], Built]
    workloads: frozenset[str]
    usual: Settings = field(default_factory=dict)
    tuned: Mapping[str, Settings] = field(default_factory=dict)
    """What is better than the usual on some workload."""
    given: Settings = field(default_factory=dict)
    """From the command line."""
    warm_up_seconds: float = 0
    """The warm-up is repeated until it has taken this much CPU."""

    @property
    def ours(self) -> bool:
        return self.role in ("driver", "command")

    @property
    def peer(self) -> bool:
        return self.role in ("official", "crate")

    def settings(self, workload: Workload) -> Settings:
        return {**self.usual, **self.tuned.get(workload.name, {}), **self.given}

    def command(self, workload: Workload, connection: Settings) -> list[str]:
        settings = {**connection, "work": "plain" if workload.work == "idle" else workload.work,
                    "partitions": workload.topic.partitions, **self.settings(workload)}
        program, *rest = self.build().command
        collector = [f"-XX:+Use{settings.pop('jvm-gc')}GC"] if "jvm-gc" in settings else []
        return [program, *collector, *rest, *(f"{name}={value}" for name, value in settings.items())]


ENTRANTS = {entrant.name: entrant for entrant in [
    Entrant("mio", "pulsar-io-mio", "driver", lambda: builds.ours("mio"), all_but("first")),
    Entrant("tokio", "pulsar-io-tokio", "driver", lambda: builds.ours("tokio"), all_but("first"),
            usual={"runtime": "multi-thread"}),
    Entrant("pulsarcat", "pulsarcat -o json", "command", builds.pulsarcat, frozenset({"batch-lz4", "first"})),
    Entrant("java", "Java", "official", lambda: builds.java("Entrant"), all_but("idle", "first"),
            usual={"style": "receive", "queue": 50_000, "pooled": 1, "index-acks": 0, "ack-group": 1000,
                   "jvm-gc": "Parallel"},
            tuned={"single": {"queue": 1000}, "chunked": {"queue": 10}},
            warm_up_seconds=8),
    Entrant("bare", "bare socket", "floor", lambda: builds.ours("bare"),
            all_but("shuffled", "tls", "avro", "latency", "idle", "first")),
]}


def parse(text: str) -> Entrant:
    """Takes a name, or `NAME:SETTING=VALUE:...`, which races under that whole text."""
    name, *pairs = text.split(":")
    if name not in ENTRANTS:
        raise Failure(f"there is no entrant called {name!r}: choose from {', '.join(ENTRANTS)}")
    entrant = ENTRANTS[name]
    given = {setting: value for setting, _, value in (pair.partition("=") for pair in pairs)}
    for setting, value in given.items():
        if setting not in entrant.usual or not value:
            raise Failure(f"{text}: the settings of {name} are {', '.join(entrant.usual) or 'none'}, as NAME=VALUE")
    return replace(entrant, name=text, title=" ".join([entrant.title, *pairs]), given=given)


def build_all(entrants: list[Entrant]) -> dict[str, str]:
    """Gives the reason for each entrant that cannot be built. The others race without it."""
    unbuilt = {}
    for entrant in entrants:
        try:
            entrant.build()
        except Failure as failure:
            say(f"{entrant.name} is out: {failure}")
            unbuilt[entrant.name] = f"not built: {str(failure).splitlines()[0].rstrip(':')}"
    return unbuilt
