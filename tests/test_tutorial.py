"""The tutorial, typed into one shell. Each command exits as it says, and prints the lines that stand under it."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sysconfig

from tests.support import ROOT
from tests.test_readme import blocks

PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")


def test_the_tutorial_runs_offline_as_it_is_written(tmp_path):
    shutil.copytree(ROOT / "examples/orders", tmp_path, dirs_exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    typed = "".join(blocks(PAGE, "console")).replace("8089", port)
    steps = [step.splitlines() for step in re.split(r"^\$ ", typed, flags=re.MULTILINE)[1:]]
    # A reader takes longer over the next line than the stand-in does to start.
    pause = f"until (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do sleep 0.1; done"
    script = "".join(
        f"{command}\necho '<exit' $?'>'\n{pause if command.endswith('&') else ''}\n" for command, *_ in steps
    )
    environment = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8", "start_new_session": True}
    with subprocess.Popen(["bash", "-c", script], cwd=tmp_path, env=environment, **options) as shell:
        try:
            printed = re.findall(r"(.*?)<exit (\d+)>", shell.communicate(timeout=300)[0], re.DOTALL)
        except BaseException:
            os.killpg(shell.pid, signal.SIGKILL)
            raise
    for (command, *shown), (output, exit_code) in zip(steps, printed, strict=True):
        assert exit_code == (command.partition("# exits ")[2] or "0"), f"{command}\n{output}"
        assert set(shown) <= set(output.splitlines()), f"{command}\n{output}"


def test_the_code_that_it_quotes_is_the_examples():
    [quoted] = blocks(PAGE, "py")
    assert quoted in (ROOT / "examples/orders/suite.py").read_text(encoding="utf-8")
