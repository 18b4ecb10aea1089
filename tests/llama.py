"""The real llama-server, with the small model that tools/get-model installs."""

import shlex
import socket
import subprocess
import time

import httpx

from tests.support import need


class LlamaServer:
    def __init__(self, *options):
        command = shlex.split(need("TEST_LLAMA_COMMAND", "the command that tools/get-model prints"))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command[command.index("--port") + 1] = str(port)
        # One thread, since llama.cpp's threads spin and crawl on a busy machine.
        self.command = [*command, "--threads", "1", *options]
        self.url = f"http://127.0.0.1:{port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self, wait=True):
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + 120
        while wait and not self.is_ready():
            assert self.process.poll() is None and time.monotonic() < deadline, "llama-server did not start"
            time.sleep(0.1)

    def is_ready(self):
        try:
            return httpx.get(f"{self.url}/health", trust_env=False).status_code == 200
        except httpx.TransportError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()
