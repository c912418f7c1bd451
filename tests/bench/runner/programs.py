"""Builds the programs, and runs the brokers for as long as they are needed."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from . import BenchError
from .plan import LIBRABBITMQ, PEERS, Driver

BENCH = Path(__file__).resolve().parent.parent
NODE = str(BENCH.parent / "rabbitmq" / "node")
RABBITMQ_VERSION = "4.2"


def output_of(command: Sequence[str], env: dict[str, str] | None = None, timeout: float | None = None) -> str:
    """Runs a command to its end. Its diagnostics go straight to the user."""
    try:
        return subprocess.run(
            command, env=os.environ | (env or {}), stdout=subprocess.PIPE, text=True, timeout=timeout, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise BenchError(str(error)) from error


def _release_folder(manifest: Sequence[str]) -> Path:
    metadata = json.loads(output_of(["cargo", "metadata", "--no-deps", "--format-version=1", *manifest]))
    return Path(metadata["target_directory"], "release")


def build_command() -> Path:
    """Builds the `harebell` command, and returns its path."""
    manifest = ["--manifest-path", str(BENCH.parent.parent / "Cargo.toml")]
    output_of(["cargo", "build", "--release", *manifest, "--package=harebell-cli"])
    return _release_folder(manifest) / "harebell"


def build(drivers: Sequence[Driver]) -> Path:
    """Builds the null broker, the floor and these drivers, and returns the folder that holds them."""
    manifest = ["--manifest-path", str(BENCH / "Cargo.toml")]
    folder = _release_folder(manifest)
    packages = {"null-broker", "floor"}
    packages |= {"peers" if driver in PEERS else driver.program for driver in drivers if driver != LIBRABBITMQ}
    output_of(["cargo", "build", "--release", *manifest, *(f"--package={name}" for name in sorted(packages))])
    if LIBRABBITMQ in drivers:
        print("Compiling the C peer, which needs librabbitmq-dev", file=sys.stderr)
        source, program = BENCH / "peers" / "c" / f"{LIBRABBITMQ.program}.c", folder / LIBRABBITMQ.program
        output_of(
            ["cc", "-O2", "-Wall", "-Wextra", "-Werror", "-o", str(program), str(source), "-lrabbitmq", "-pthread"]
        )
    return folder


def _url(address: str) -> str:
    return f"amqp://guest:guest@{address}/%2f"


@contextmanager
def null_broker(folder: Path) -> Iterator[str]:
    """Yields the URL of a null broker."""
    with subprocess.Popen([folder / "null-broker", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip() if process.stdout else ""
            if not address:
                raise BenchError("the null broker did not start")
            yield _url(address)
        finally:
            process.kill()


@contextmanager
def rabbitmq(port: int, management: bool = False) -> Iterator[str]:
    """Yields the URL of a fresh RabbitMQ node."""
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise BenchError(f"port {port} is in use: choose another with --port")
    node = [RABBITMQ_VERSION, str(port)]
    try:
        output_of([NODE, "start", *node], {"HAREBELL_RABBITMQ_MANAGEMENT": str(int(management))})
        yield _url(f"127.0.0.1:{port}")
    finally:
        output_of([NODE, "wipe", *node])
