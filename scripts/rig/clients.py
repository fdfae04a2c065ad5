"""The programs of tests/official, built into the cache under a name that follows their sources."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from . import CHECKOUT, cached, jars, program, step

SOURCES = CHECKOUT / "tests" / "official"


def fingerprint(files: Iterable[Path], tool: str) -> str:
    return hashlib.sha256(tool.encode() + b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def java(full_jit: bool = False) -> list[str]:
    sources = sorted((SOURCES / "java").glob("*.java"))
    jvm, classpath = jars.java(full_jit), jars.classpath()

    def build(folder: Path) -> None:
        step("Compiling the Java client's driver",
             [program("javac", jars.INSTALL_JAVA), "-proc:none", "--release", str(jars.OLDEST_JAVA),
              "-cp", classpath, "-d", folder, *sources])

    classes = cached(f"java-{fingerprint(sources, jars.VERSION)}", build)
    return [*jvm, "-Drig.log=warn", "-cp", f"{classes}:{classpath}", "Official"]


def cpp() -> list[str]:
    requirements = SOURCES / "requirements.txt"

    def build(folder: Path) -> None:
        step("Making a Python environment", [sys.executable, "-m", "venv", folder])
        step("Installing the C++ client", [folder / "bin/python", "-m", "pip", "install", "-r", requirements])

    environment = cached(f"venv-{fingerprint([requirements], sys.version)}", build)
    return [str(environment / "bin/python"), str(SOURCES / "cpp.py")]


def python() -> list[str]:
    interpreter = cpp()[0]
    return [interpreter, str(SOURCES / "python" / "records.py")]


def go() -> list[str]:
    module = SOURCES / "go"

    def build(folder: Path) -> None:
        compiler = program("go", "install Go, version 1.24 or later")
        step("Building the Go client's driver",
             [compiler, "build", "-C", module, "-buildvcs=false", "-o", folder / "official"])

    return [str(cached(f"go-{fingerprint(sorted(module.iterdir()), 'go')}", build) / "official")]


DRIVERS: dict[str, Callable[[], list[str]]] = {"java": java, "cpp": cpp, "python": python, "go": go}
