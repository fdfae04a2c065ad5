"""Pulsar's jars from Maven Central, and the JVM that runs them."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

from . import Failure, cached, program, step

VERSION = "4.2.4"
OLDEST_JAVA = 17
INSTALL_JAVA = f"install a JDK, version {OLDEST_JAVA} or later (Debian: apt install default-jdk-headless)"

# Importing Pulsar's own pom pins Netty, BookKeeper and the rest to versions that work together.
POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId><artifactId>pulsar-jars</artifactId><version>0</version>
  <dependencyManagement><dependencies><dependency>
    <groupId>org.apache.pulsar</groupId><artifactId>pulsar</artifactId><version>{VERSION}</version>
    <type>pom</type><scope>import</scope>
  </dependency></dependencies></dependencyManagement>
  <dependencies><dependency>
    <groupId>org.apache.pulsar</groupId><artifactId>pulsar-broker</artifactId><version>{VERSION}</version>
  </dependency></dependencies>
</project>
"""

OPENED_PACKAGES = [
    "java.base/java.io",
    "java.base/java.nio",
    "java.base/java.util.zip",
    "java.base/jdk.internal.misc",
    "java.base/jdk.internal.platform",
    "java.base/sun.net",
    "java.management/sun.management",
    "jdk.management/com.sun.management.internal",
]


def fetch() -> Path:
    def download(folder: Path) -> None:
        maven = program("mvn", "install Maven, which downloads Pulsar (Debian: apt install maven)")
        (folder / "pom.xml").write_text(POM)
        step(f"Downloading Pulsar {VERSION} (240 MB, once)",
             [maven, "--batch-mode", "--quiet", "--file", folder / "pom.xml", "dependency:copy-dependencies",
              "-DincludeScope=runtime", f"-DoutputDirectory={folder / 'lib'}"])

    return cached(f"pulsar-{VERSION}", download) / "lib"


def classpath() -> str:
    return f"{fetch()}/*"


def java(full_jit: bool) -> list[str]:
    """The start of a command line for the broker or the client."""
    path = program("java", INSTALL_JAVA)
    banner = subprocess.run([path, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(\d+)', banner)
    if version is None or int(version[1]) < OLDEST_JAVA:
        raise Failure(f"{path} says {banner.strip()!r}: {INSTALL_JAVA}")
    frugal = [] if full_jit else ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms256m"]
    return [path, *frugal, "-XX:-UsePerfData", "-Dfile.encoding=UTF-8", "-Djava.net.preferIPv4Stack=true",
            "-Dio.netty.tryReflectionSetAccessible=true",
            f"-Dlog4j2.configurationFile={Path(__file__).resolve().with_name('log4j2.properties')}",
            *(f"--add-opens={package}=ALL-UNNAMED" for package in OPENED_PACKAGES)]
