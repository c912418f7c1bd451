"""Runs the measurements that have no peer. Their programs write their own tables."""

from pathlib import Path
from urllib.parse import quote

from . import programs

NULL = "study-null"
RABBITMQ = "study-rabbitmq"
LAYERS = "study-layers"
COMMAND = "study-command"
ALL = (NULL, RABBITMQ, LAYERS, COMMAND)
TIMEOUT = 900
# As tests/rabbitmq lays its nodes out.
TLS_PORT_OFFSET = 5000
MANAGEMENT_PORT_OFFSET = 2500


def markdown(name: str, folder: Path, port: int, runs: int | None, smoke: bool) -> str:
    study = [str(folder / "harebell-study"), f"--runs={runs or 5}", *(["--smoke"] * smoke)]
    if name == NULL:
        with programs.null_broker(folder) as url:
            allocations = [str(folder / "harebell-allocations"), url, str(10_000 if smoke else 1_000_000)]
            commands = ([*study, "null", url], allocations)
            return "\n".join(programs.output_of(command, timeout=TIMEOUT) for command in commands)
    if name in (LAYERS, COMMAND):
        study += ["layers"] if name == LAYERS else ["command", str(programs.build_command())]
        with programs.rabbitmq(port, management=True) as url:
            management_url = f"http://127.0.0.1:{port + MANAGEMENT_PORT_OFFSET}"
            return programs.output_of([*study, url, management_url], timeout=TIMEOUT)
    with programs.rabbitmq(port) as url:
        layout = str(programs.BENCH.parent / "rabbitmq" / "layout.sh")
        certificates = programs.output_of(["bash", "-c", 'source "$1" && printf %s "$tls"', "bash", layout])
        tls_url = f"amqps://127.0.0.1:{port + TLS_PORT_OFFSET}?cacertfile={quote(certificates + '/ca.pem')}"
        return programs.output_of([*study, "rabbitmq", url, tls_url], timeout=TIMEOUT)
