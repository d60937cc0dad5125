"""A real llama.cpp server on loopback, with a small model. Both are set up on first use."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.programs import ROOT
from harness.waiting import wait_for

MODEL = "smollm2"

_CONVERTER = ROOT / "integration/small_model"
_HOME = ROOT / ".tools/small-model"


@contextmanager
def llama_server(slots: int, log: Path) -> Iterator[str]:
    """Yields the server's URL."""
    program = subprocess.check_output([ROOT / "build.sh", "tool", "llama-server"], text=True)
    command = [program.strip(), "--model", str(_weights()), "--alias", MODEL, "--threads", "1"]
    command += ["--host", "127.0.0.1", "--port", "0", "--parallel", str(slots)]
    command += ["--ctx-size", str(1024 * slots)]

    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:

        def url() -> str:
            text = log.read_text(errors="replace")
            assert server.poll() is None, f"llama-server has exited:\n{text}"
            found = re.search(r"listening on (http://\S+)\n", text)
            return found[1] if found else ""

        try:
            wait_for(lambda: bool(url()), True, "llama-server's start")
            yield url()
        finally:
            server.kill()


def _weights() -> Path:
    weights = _HOME / f"{MODEL}.gguf"
    if not weights.exists():
        print("Downloading and converting SmolLM2-135M-Instruct (270 MB)", file=sys.stderr)
        python = _HOME / "venv/bin/python"
        subprocess.check_call([sys.executable, "-m", "venv", _HOME / "venv"])
        requirements = _CONVERTER / "requirements.txt"
        subprocess.check_call([python, "-m", "pip", "install", "--quiet", "-r", requirements])
        subprocess.check_call([python, _CONVERTER / "convert.py", weights])
    return weights
