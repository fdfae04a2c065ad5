"""Keeps a throwaway cluster for a person or a program, and takes orders on stdin."""

from __future__ import annotations

import json
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from .layout import Cluster
from .node import Node

ORDERS: dict[str, Callable[[Node], None]] = {
    "kill": Node.kill,
    "stop": Node.stop,
    "start": Node.start,
    "pause": Node.pause,
    "resume": Node.resume,
}


def keep(overrides: dict[str, str], external: list[int], logs: Path | None) -> None:
    """Answers the start and each order with a line of JSON: the brokers' URLs, or an `error`."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="pulsar-cluster-") as folder:
        logs = logs or Path(folder)
        logs.mkdir(parents=True, exist_ok=True)
        cluster = Cluster(Path(folder), logs, overrides, external)
        status = {"brokers": [ports.urls() for ports in cluster.ports], "logs": str(logs)}
        try:
            cluster.start()
            print(json.dumps(status), flush=True)
            for line in sys.stdin:
                complaint = obey(cluster, line.split())
                print(json.dumps(status if complaint is None else {"error": complaint}), flush=True)
        finally:
            cluster.kill()


def obey(cluster: Cluster, words: list[str]) -> str | None:
    """Returns what is wrong with the order, if anything, since a typing error should not cost the cluster."""
    nodes = {node.name: node for node in cluster.nodes()}
    if len(words) != 2 or words[0] not in ORDERS or words[1] not in nodes:
        return f"write one of {', '.join(ORDERS)} and then one of {', '.join(nodes)}"
    ORDERS[words[0]](nodes[words[1]])
    return None
