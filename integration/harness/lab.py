"""Starts providers and gates, and checks and stops them at the end."""

import os
import re
import resource
import ssl
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp
from typing import Self

import yaml

from harness import config, programs
from harness.config import Config, Edit
from harness.gate import Gate
from harness.hosts import host_for
from harness.provider import Provider

_OPEN_FILES = 8192


class Lab(ExitStack):
    """Has two providers, which the pools `main` and `spare` of any policy point at."""

    def __init__(self, folder: Path, envoy: Path = programs.ENVOY) -> None:
        super().__init__()
        self._folder = folder
        self._envoy = envoy
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES), hard))

    def __enter__(self) -> Self:
        self.main = self.provider()
        self.spare = self.provider()
        return self

    def provider(self, tls: ssl.SSLContext | None = None, *, listening: bool = True) -> Provider:
        provider = Provider(tls, listening=listening)
        self.callback(provider.close)
        return provider

    def localised(self, example: str) -> str:
        """Puts `spare` where an example has its second model server, and `main` for the others."""
        example = example.replace("http://127.0.0.1:8001", self.spare.url)
        return re.sub(r"http://127\.0\.0\.1:800\d\b", self.main.url, example)

    def policy(self, text: str) -> Config:
        """Reads YAML, and fills in `version`, `spend` and the URLs of `main` and `spare`."""
        policy: Config = {"version": 1} | yaml.safe_load(text)
        if "fleet" not in policy:
            policy.setdefault("spend", "memory")
        for name, provider in [("main", self.main), ("spare", self.spare)]:
            if name in policy["pools"]:
                policy["pools"][name].setdefault("url", provider.url)
        return policy

    def start(
        self,
        text: str,
        *,
        workers: int = 4,
        edit: Edit | None = None,
        env: dict[str, str] | None = None,
        module: Path = programs.MODULE,
        new_process: bool = False,
    ) -> Gate:
        """Tests of Envoy's start, environment or memory need a `new_process`."""
        folder = Path(mkdtemp(dir=self._folder))
        environment = dict(os.environ) | (env or {})
        rendered = config.render(self.policy(text), module, folder, environment)
        config.prepare_for_tests(rendered)
        if edit:
            edit(rendered)

        if new_process or "dynamic_resources" in rendered:
            gate = Gate(rendered, self._envoy, workers, folder, environment)
            self.callback(gate.stop)
        else:
            gate = host = host_for(rendered, self._envoy, module, workers)
            self.callback(host.stop)
            host.take(rendered["static_resources"], environment, folder)
        gate.wait_until_ready()
        self.callback(gate.check_health)
        return gate
