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

    def start(self, *, loading_from=None):
        """Given a named pipe that nothing writes to as `loading_from`, it stays loading."""
        command = list(self.command)
        if loading_from:
            command[command.index("-m") + 1] = str(loading_from)
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + 120
        while self._health() != (503 if loading_from else 200):
            assert self.process.poll() is None and time.monotonic() < deadline, "llama-server did not start"
            time.sleep(0.1)

    def _health(self):
        try:
            return httpx.get(f"{self.url}/health", trust_env=False).status_code
        except httpx.TransportError:
            return None

    def kill(self):
        self.process.kill()
        self.process.wait()
