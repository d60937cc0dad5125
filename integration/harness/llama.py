"""A real llama.cpp server on loopback, with a small model. Both are set up on first use."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.programs import ROOT
from harness.waiting import wait_for


@dataclass(frozen=True)
class Model:
    name: str
    converter: str
    download: str
    flags: tuple[str, ...] = ()


MODEL = "smollm2"
CHAT = Model(MODEL, "convert.py", "SmolLM2-135M-Instruct (270 MB)")
EMBEDDER = Model("minilm", "convert_embedder.py", "all-MiniLM-L6-v2 (90 MB)", ("--embeddings",))

_CONVERTER = ROOT / "integration/small_model"
_HOME = ROOT / ".tools/small-model"


@contextmanager
def llama_server(slots: int, log: Path, model: Model = CHAT, context: int = 1024) -> Iterator[str]:
    """Yields the server's URL. `context` is the tokens of each slot."""
    program = subprocess.check_output([ROOT / "build.sh", "tool", "llama-server"], text=True)
    command = [program.strip(), "--model", str(_weights(model)), "--alias", model.name]
    command += ["--threads", "1", *model.flags]
    command += ["--host", "127.0.0.1", "--port", "0", "--parallel", str(slots)]
    command += ["--ctx-size", str(context * slots)]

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


def _weights(model: Model) -> Path:
    weights = _HOME / f"{model.name}.gguf"
    if not weights.exists():
        print(f"Downloading and converting {model.download}", file=sys.stderr)
        python = _HOME / "venv/bin/python"
        subprocess.check_call([sys.executable, "-m", "venv", _HOME / "venv"])
        requirements = _CONVERTER / "requirements.txt"
        subprocess.check_call([python, "-m", "pip", "install", "--quiet", "-r", requirements])
        subprocess.check_call([python, _CONVERTER / model.converter, weights])
    return weights
