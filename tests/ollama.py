"""The real Ollama, serving the small model that tools/get-model installs."""

import os
import shlex
import signal
import socket
import subprocess
import time

import httpx

from tests.support import need

# A short context, so that too long a prompt is cheap. The name is of the kind that a pull from Hugging Face gives.
MODEL = "hf.co/someone/smollm2"
MODELFILE = '''FROM {weights}
PARAMETER num_thread 1
PARAMETER num_ctx 256
TEMPLATE """{{{{ if .Tools }}}}<|im_start|>system
Tools: {{{{ .Tools }}}}<|im_end|>
{{{{ end }}}}{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"""
'''


class OllamaServer:
    def __init__(self, home):
        self.program, self.home = need("TEST_OLLAMA", "the path of the ollama program"), home
        llama = shlex.split(need("TEST_LLAMA_COMMAND", "the command that tools/get-model prints"))
        (home / "Modelfile").write_text(MODELFILE.format(weights=llama[llama.index("-m") + 1]))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.url = f"http://127.0.0.1:{probe.getsockname()[1]}"
        self.environment = {"HOME": str(home), "OLLAMA_HOST": self.url, "OLLAMA_NO_CLOUD": "1"}

    def __enter__(self):
        self.start()
        try:
            create = [self.program, "create", MODEL]
            subprocess.run(create, cwd=self.home, env=self.environment, check=True, capture_output=True)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        # A group of its own, so that the process that runs the model ends with it.
        self.process = subprocess.Popen([self.program, "serve"], env=self.environment, process_group=0, **quiet)
        deadline = time.monotonic() + 120
        while not self._answers():
            assert self.process.poll() is None and time.monotonic() < deadline, "Ollama did not start"
            time.sleep(0.1)

    def _answers(self):
        try:
            return httpx.get(f"{self.url}/api/version", trust_env=False).is_success
        except httpx.TransportError:
            return False

    def kill(self):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
