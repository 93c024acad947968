"""Measures the CPU time and memory that the agent takes to follow 100 live processes.

    cargo build --release --bin sprofile-merge --bin steady
    python3 examples/fleet/agent_cost.py MINUTES [STORE]

Two agents follow them. One only uploads. The other also pushes in both protocols, and has its
metrics scraped every 15 s. STORE is a temporary folder unless given, and SPROFILE_INTERVAL applies.
An epoch costs more as it grows, so give it 15 minutes or more, to see a whole one.
"""

import os
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory

PROCESSES = 100
BUILD = Path(__file__).parents[2] / "target/release"


class Receiver(BaseHTTPRequestHandler):
    """Takes any push."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


class Server(ThreadingHTTPServer):
    request_queue_size = 64


def cost(pid: int) -> tuple[float, float]:
    """CPU seconds, and the most MiB that were ever resident."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    peak_kib = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(peak_kib) / 1024


def measure(seconds: int, work: Path, store: str, children: ExitStack) -> None:
    def start(program: str, *args: str) -> Popen[str]:
        env = os.environ | {"SPROFILE_DIR": logs}
        child = Popen([BUILD / program, *args], env=env, stdout=PIPE, text=True)
        children.callback(child.kill)
        return child

    server, logs = Server(("127.0.0.1", 0), Receiver), str(work / "logs")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    receiver = f"http://127.0.0.1:{server.server_port}"
    rest = ["--listen", "0", "--pyroscope", receiver, "--otlp", receiver]
    os.mkdir(logs)
    uploading = start("sprofile-merge", "agent", logs, "--upload", f"{store}/one")
    everything = start("sprofile-merge", "agent", logs, "--upload", f"{store}/two", *rest)
    assert everything.stdout
    metrics = everything.stdout.readline().strip() + "metrics"
    for _ in range(PROCESSES):
        start("steady", str(seconds + 60), "100")

    began, page = time.monotonic(), ""
    while time.monotonic() - began < seconds:
        time.sleep(15)
        page = urllib.request.urlopen(metrics).read().decode()
    elapsed = time.monotonic() - began
    assert f'sprofile_processes{{service="steady"}} {PROCESSES}\n' in page, page
    assert "sprofile_agent_unsent_bytes 0\n" in page, page
    size = sum(log.stat().st_size for log in Path(logs).iterdir())
    print(f"{PROCESSES} processes wrote {size / 1e6:.1f} MB in {elapsed:.0f} s")
    for name, agent in [("uploading", uploading), ("everything", everything)]:
        cpu, peak = cost(agent.pid)
        print(f"{name}: {cpu / elapsed:.2%} of a core, {peak:.1f} MiB (targets: 1%, 50 MiB)")


with TemporaryDirectory() as folder, ExitStack() as stack:
    address = sys.argv[2] if len(sys.argv) > 2 else f"file://{folder}/store"
    measure(int(sys.argv[1]) * 60, Path(folder), address, stack)
