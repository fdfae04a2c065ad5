"""Pulsar's C++ client, through its Python wrapper, as a child process.

It speaks the protocol of java/Official.java, for the operations that produce. A request for something that
this client cannot do is refused, never half done.
"""

from __future__ import annotations

import base64
import json
import os
import random
import string
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TextIO

import pulsar

Json = dict[str, Any]

CODECS = {
    "none": pulsar.CompressionType.NONE,
    "lz4": pulsar.CompressionType.LZ4,
    "zlib": pulsar.CompressionType.ZLib,
    "zstd": pulsar.CompressionType.ZSTD,
    "snappy": pulsar.CompressionType.SNAPPY,
}
ONLY_JAVA = {"transaction", "producers", "chunk_size"}
SEND_ARGUMENTS = {
    "key": "partition_key",
    "properties": "properties",
    "event_time": "event_timestamp",
    "sequence_id": "sequence_id",
    "deliver_at_time": "deliver_at",
}
THREADS = ThreadPoolExecutor(64)
STREAMS: dict[int, tuple[threading.Event, Future[int]]] = {}


@cache
def client(url: str, token: str | None = None, tls_ca: str | None = None, tls_cert: str | None = None,
           tls_key: str | None = None) -> pulsar.Client:
    authentication = None
    if token:
        authentication = pulsar.AuthenticationToken(token)
    if tls_cert:
        authentication = pulsar.AuthenticationTLS(tls_cert, tls_key)
    return pulsar.Client(url, authentication, operation_timeout_seconds=60, tls_trust_certs_file_path=tls_ca,
                         logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Warn))


def producer(request: Json) -> pulsar.Producer:
    """One whose batches end only when full or flushed, and which waits out a broker's absence."""
    if unsupported := ONLY_JAVA & request.keys():
        raise ValueError(f"only the Java client has {sorted(unsupported)}")
    options: Json = {}
    if "schema" in request:
        if request["schema"]["type"] != "STRING":
            raise ValueError("only the Java client has schemas other than STRING")
        options["schema"] = pulsar.schema.StringSchema()
    if "public_keys" in request:
        [(name, path)] = request["public_keys"].items()
        options |= {"encryption_key": name, "crypto_key_reader": pulsar.CryptoKeyReader(path, path)}
    return client(**request["connection"]).create_producer(
        request["topic"], producer_name=request.get("producer_name"),
        compression_type=CODECS[request.get("codec", "none")], send_timeout_millis=0, block_if_queue_full=True,
        batching_enabled="batch" in request, batching_max_messages=max(2, request.get("batch", 0)),
        batching_max_allowed_size_in_bytes=4 << 20, batching_max_publish_delay_ms=3_600_000,
        chunking_enabled=request.get("chunked", False), **options)


def send(sender: pulsar.Producer, message: Json, as_text: bool = False) -> Future[str]:
    content: bytes | str = b""
    arguments: Json = {}
    for field, value in message.items():
        if value is None or field not in {"value", "value_base64", "ordering_key_base64", *SEND_ARGUMENTS}:
            raise ValueError(f"the C++ client's wrapper cannot set {field} to {value!r}")
        if field == "value":
            content = value if as_text else value.encode()
        elif field == "value_base64":
            content = base64.b64decode(value)
        elif field == "ordering_key_base64":
            arguments["ordering_key"] = base64.b64decode(value).decode()
        else:
            arguments[SEND_ARGUMENTS[field]] = value
    receipt: Future[str] = Future()

    def confirmed(result: pulsar.Result, message_id: pulsar.MessageId) -> None:
        if result == pulsar.Result.Ok:
            receipt.set_result(str(message_id))
        else:
            receipt.set_exception(RuntimeError(f"the send failed: {result}"))

    sender.send_async(content, confirmed, **arguments)
    return receipt


def finish(sender: pulsar.Producer, receipts: list[Future[str]]) -> list[str]:
    try:
        sender.flush()
        return [receipt.result() for receipt in receipts]
    finally:
        sender.close()


def produce(request: Json) -> list[str]:
    sender = producer(request)
    receipts = []
    for message in request["messages"]:
        receipts.append(send(sender, message, "schema" in request))
        # The client refuses a limit of one message a batch.
        if request.get("batch") == 1:
            sender.flush()
    return finish(sender, receipts)


def start_stream(request: Json) -> int:
    sender = producer(request)
    ending = threading.Event()

    def run() -> int:
        receipts: list[Future[str]] = []
        start = time.monotonic()
        while not ending.wait(start + len(receipts) / request["rate"] - time.monotonic()):
            prefix = f"{len(receipts)} "
            letters = random.choices(string.ascii_lowercase, k=request.get("size", 0) - len(prefix))
            receipts.append(send(sender, {"key": f"key-{len(receipts) % 16}", "value": prefix + "".join(letters)}))
        return len(finish(sender, receipts))

    STREAMS[request["id"]] = (ending, THREADS.submit(run))
    return int(request["id"])


def end_stream(request: Json) -> int:
    ending, sent = STREAMS.pop(request["handle"])
    ending.set()
    return sent.result()


OPERATIONS: dict[str, Callable[[Json], object]] = {
    "produce": produce,
    "start_stream": start_stream,
    "end_stream": end_stream,
}


def answer(request: Json, answers: TextIO, turn: threading.Lock) -> None:
    try:
        outcome = {"ok": OPERATIONS[request["op"]](request)}
    except Exception:  # noqa: BLE001 - the caller gets every failure
        outcome = {"error": traceback.format_exc()}
    with turn:
        print(json.dumps({"id": request.get("id"), **outcome}), file=answers, flush=True)


def main() -> None:
    # The C++ library logs to descriptor 1, so the answers move to another.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    turn = threading.Lock()
    for line in sys.stdin.buffer:
        THREADS.submit(answer, json.loads(line), answers, turn)
    os._exit(0)


if __name__ == "__main__":
    main()
