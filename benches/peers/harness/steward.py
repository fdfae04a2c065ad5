"""Runs the race: warms the entrants, takes them in turn, and records what they did."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from rig import Failure, jars

from . import laps, machine, report, say
from .child import Child
from .entrants import Entrant
from .results import Cell, Results, Round
from .track import Filled, Track
from .workloads import Topic, Workload

IDLE_SECONDS = 60
READS_A_ROUND = 10


@dataclass
class Runner:
    """An entrant on one workload. Its process lasts for all rounds, and so stays warm."""

    entrant: Entrant
    cell: Cell
    topic: Topic
    command: list[str]
    child: Child | None = None


@dataclass
class Steward:
    track: Track
    results: Results
    rounds: int
    slow_lap_seconds: float

    def race(self, workloads: list[Workload], entrants: list[Entrant], unbuilt: dict[str, str]) -> None:
        self.results.versions |= {"Machine": machine.describe(), "Broker": f"Pulsar {jars.VERSION}, standalone"}
        self.results.versions |= {each.title: each.build().version for each in entrants if each.name not in unbuilt}
        heats = {workload: self.runners(workload, entrants, unbuilt) for workload in workloads}
        heats = {workload: runners for workload, runners in heats.items() if runners}
        if not heats:
            raise Failure("none of these entrants can race on these workloads")
        with ExitStack() as meanwhile:
            for workload, runners in heats.items():
                if workload.work == "idle":
                    for runner in runners:
                        meanwhile.enter_context(self.idling(workload, runner))
            for topic in (topic for workload in heats for topic in workload.topics):
                self.track.filled(topic)
            for workload, runners in heats.items():
                if workload.work != "idle":
                    self.heat(workload, runners)

    def runners(self, workload: Workload, entrants: list[Entrant], unbuilt: dict[str, str]) -> list[Runner]:
        runners = []
        for entrant in (each for each in entrants if workload.name in each.workloads):
            cell = Cell(workload.name, entrant.name, dict(entrant.settings(workload)), workload.topic.count,
                        failure=unbuilt.get(entrant.name))
            if cell.failure:
                self.results.record(cell)
            elif entrant.role == "command":
                runners.append(Runner(entrant, cell, workload.topic, entrant.build().command))
            else:
                command = entrant.command(workload, self.track.connection(workload.tls))
                runners.append(Runner(entrant, cell, workload.topic, command))
        return runners

    @contextmanager
    def watching(self, runner: Runner) -> Iterator[None]:
        """A failure ends the runner's part in this workload, and nothing else."""
        try:
            yield
        except (Failure, OSError) as failure:
            runner.cell.failure = str(failure)
            say(f"{runner.cell.workload}, {runner.cell.entrant}: FAILED: {failure}")
            self.results.record(runner.cell)
            if runner.child:
                runner.child.kill()

    def note(self, runner: Runner, measured: list[Round]) -> None:
        runner.cell.rounds += measured
        self.results.record(runner.cell)
        say(f"{runner.cell.workload}, {runner.cell.entrant}: {report.brief(measured[-1])}")

    def heat(self, workload: Workload, runners: list[Runner]) -> None:
        say(f"{workload.name}: warming up")
        with ExitStack() as children:
            for runner in runners:
                with self.watching(runner):
                    if runner.entrant.role != "command":
                        runner.child = children.enter_context(Child(runner.command))
                    self.warm_up(workload, runner)
            self.warm_broker(workload, [runner for runner in runners if not runner.cell.failure])
            for number in range(self.rounds):
                first = number * len(runners) // self.rounds
                for runner in runners[first:] + runners[:first]:
                    if not runner.cell.failure:
                        with self.watching(runner):
                            self.note(runner, self.round(workload, runner))

    def warm_up(self, workload: Workload, runner: Runner) -> None:
        topic = self.track.filled(workload.warm_up)
        if workload.work == "first":
            self.round(workload, runner)
            return
        spent = 0.0
        while True:
            lap = self.drain(runner, topic, warming=True)
            spent += lap["cpu_ns"] * topic.count / 1e9
            if spent >= runner.entrant.warm_up_seconds * min(1, workload.scale):
                break
        slow = lap["wall_ns"] * workload.topic.count / 1e9 > self.slow_lap_seconds
        if slow and runner.entrant.peer and workload.work != "latency":
            runner.topic, runner.cell.messages = workload.warm_up, topic.count

    def warm_broker(self, workload: Workload, runners: list[Runner]) -> None:
        """A lap that does not count, so that the first entrant finds the broker as the others do."""
        for runner in runners[:1]:
            with self.watching(runner):
                self.round(workload, runner)

    def round(self, workload: Workload, runner: Runner) -> list[Round]:
        if workload.work == "first":
            topic = self.track.filled(workload.warm_up)
            return [laps.read_first(self.track, runner.command, topic) for _ in range(READS_A_ROUND)]
        if workload.work == "latency":
            assert runner.child
            return [laps.latency(self.track, runner.child, workload.topic)]
        return [self.drain(runner, self.track.filled(runner.topic))]

    def drain(self, runner: Runner, topic: Filled, warming: bool = False) -> Round:
        if runner.child:
            return laps.drain(self.track, runner.child, topic, frames_only=runner.entrant.role == "floor")
        return laps.print_json(self.track, runner.command, topic, count_lines=warming)

    @contextmanager
    def idling(self, workload: Workload, runner: Runner) -> Iterator[None]:
        """Counts wake-ups on an empty topic while the other workloads run, which does not change their number."""
        with Child(runner.command) as child, self.track.subscription(self.track.create(workload.topic)) as subscription:
            with self.watching(runner):
                child.tell(f"{subscription.full_topic} {subscription.name} 1")
                subscription.await_consumer()
                time.sleep(1)
                sleeps, start = child.sleeps(), time.monotonic()
            yield
            if not runner.cell.failure:
                with self.watching(runner):
                    time.sleep(max(0, start + IDLE_SECONDS * min(1, workload.scale) - time.monotonic()))
                    if child.has_answered(0) or not subscription.stats()["consumers"]:
                        raise child.failure("did not stay attached")
                    self.note(runner, [{"wake_ups": (child.sleeps() - sleeps) * 60 / (time.monotonic() - start)}])

    def profile(self, workload: Workload, entrant: Entrant, tool: list[str]) -> None:
        runners = self.runners(workload, [entrant], {})
        if not runners or workload.work == "idle":
            raise Failure(f"{entrant.name} has no laps on {workload.name}")
        runner = runners[0]
        runner.command = [*tool, *runner.command]
        for topic in workload.topics:
            self.track.filled(topic)
        with ExitStack() as children:
            if entrant.role != "command":
                say(f"running {' '.join(runner.command)}")
                runner.child = children.enter_context(Child(runner.command, show_errors=True))
            for _ in range(self.rounds):
                say(report.brief({"wall_ns": self.round(workload, runner)[-1].get("wall_ns", 0)}))
            if runner.child:
                runner.child.finish()
