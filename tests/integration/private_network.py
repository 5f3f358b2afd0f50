"""Runs sandboxed scripts in a network that has only this process's servers: `private_network.py MODE < SPECS`.

Every name in the domain `test` resolves to SERVER_ADDRESS, which has HTTP servers on ports 80 and 81, and a proxy on
port 3128. In the mode "fallback", the launcher is refused namespaces. Prints one JSON result for each spec.
"""

import asyncio
import fcntl
import json
import os
import socket
import struct
import sys
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

from cockpit_tui.process import landlock, namespaces
from cockpit_tui.process.launcher import Launcher, ProcessSpec
from cockpit_tui.process.output import SecretMasker, TailBuffer

SERVER_ADDRESS = "192.0.2.1"
SIOCSIFADDR, SIOCSIFNETMASK, MS_BIND = 0x8916, 0x891C, 4096
received_requests = []


class RecordingHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        received_requests.append(f"{self.server.server_address[1]} {self.path}")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"x" * 1_000_000)

    do_CONNECT = do_GET

    def log_message(self, *_):
        pass


def serve_dns(server):
    while True:
        query, client = server.recvfrom(512)
        end = query.index(b"\0", 12)
        received_requests.append(f"dns {query[13 : 13 + query[12]].decode()}")
        has_answer = query[:end].endswith(b"test") and query[end + 2] == 1
        answer = struct.pack("!HHHIH4s", 0xC00C, 1, 1, 0, 4, socket.inet_aton(SERVER_ADDRESS)) * has_answer
        server.sendto(
            query[:2] + struct.pack("!5H", 0x8180, 1, has_answer, 0, 0) + query[12 : end + 5] + answer, client
        )


def enter_private_network(directory):
    user_id, group_id = os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNS | os.CLONE_NEWNET)
    for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user_id} 1"), ("gid_map", f"0 {group_id} 1")):
        Path("/proc/self", name).write_text(text)
    (directory / "resolv.conf").write_text(f"nameserver {SERVER_ADDRESS}\n")
    assert not namespaces.libc.mount(bytes(directory / "resolv.conf"), b"/etc/resolv.conf", None, MS_BIND, None)
    dns_server = socket.socket(type=socket.SOCK_DGRAM)
    fcntl.ioctl(dns_server, namespaces.SIOCSIFFLAGS, struct.pack("=16sH22x", b"lo", namespaces.IFF_UP))
    for request, address in ((SIOCSIFADDR, SERVER_ADDRESS), (SIOCSIFNETMASK, "255.255.255.255")):
        fcntl.ioctl(
            dns_server, request, struct.pack("=16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(address))
        )
    dns_server.bind((SERVER_ADDRESS, 53))
    threading.Thread(target=serve_dns, args=[dns_server], daemon=True).start()
    for port in (80, 81, 3128):
        server = ThreadingTCPServer((SERVER_ADDRESS, port), RecordingHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()


async def run_script(launcher, directory, script, env=(), **fields):
    output = TailBuffer(2000)
    received_requests.clear()
    spec = ProcessSpec([sys.executable, "-Sc", script], str(directory), dict(env), ["/"], [str(directory)], **fields)
    process = launcher.start_process(spec, "", output, output)
    return {
        "exit_code": await process.wait(),
        "output": output.text,
        "contacted": process.contacted_hosts,
        "blocked": process.blocked_hosts,
        "requests": sorted(set(received_requests)),
        "limits": launcher.describe_sandbox_limits(),
    }


def main():
    with tempfile.TemporaryDirectory() as directory:
        enter_private_network(Path(directory))
        if sys.argv[1] == "fallback":
            Path("/proc/sys/user/max_user_namespaces").write_text("0")
            namespaces.libc.prctl(landlock.PR_CAPBSET_DROP, landlock.DROPPED_CAPABILITIES["SYS_ADMIN"], 0, 0, 0)
        with closing(Launcher(os.open(directory, os.O_RDONLY), SecretMasker(), sandbox_enabled=True)) as launcher:
            for line in sys.stdin:
                print(json.dumps(asyncio.run(run_script(launcher, directory, **json.loads(line)))), flush=True)


if __name__ == "__main__":
    main()
