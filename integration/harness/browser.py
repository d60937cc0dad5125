"""Headless Firefox, driven over WebDriver. All that it fetches goes to one server on loopback."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import requests

from . import programs
from .waiting import wait_for

# Seconds. Firefox starts slowly on a loaded machine.
PATIENCE = 90


class Proxy(ThreadingHTTPServer):
    """Refuses every request, and remembers what was asked for."""

    def __init__(self) -> None:
        self.asked: list[str] = []
        asked = self.asked

        class Refuser(BaseHTTPRequestHandler):
            def log_message(self, format: str, *args: Any) -> None:
                asked.append(self.requestline)

        super().__init__(("127.0.0.1", 0), Refuser)
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Browser:
    def __init__(self, driver_url: str, proxy: Proxy, is_dark: bool) -> None:
        self.proxy = proxy
        self.url = driver_url
        self.http = requests.Session()
        self.http.trust_env = False
        address = f"127.0.0.1:{proxy.server_port}"
        preferences = {
            "layout.css.prefers-color-scheme.content-override": 0 if is_dark else 1,
            "network.proxy.allow_hijacking_localhost": True,
            "network.proxy.failover_direct": False,
            "network.proxy.allow_bypass": False,
        }
        wanted = {
            "proxy": {"proxyType": "manual", "httpProxy": address, "sslProxy": address},
            "moz:firefoxOptions": {"args": ["-headless"], "prefs": preferences},
        }
        session = self.command("POST", "session", {"capabilities": {"alwaysMatch": wanted}})
        self.url += f"/session/{session['sessionId']}"

    def command(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        reply = self.http.request(
            method, f"{self.url}/{path}".rstrip("/"), json=body, timeout=PATIENCE
        )
        assert reply.ok, reply.text
        return reply.json()["value"]

    def open(self, page: Path, width: int) -> None:
        self.command("POST", "window/rect", {"width": width, "height": 900})
        self.command("POST", "url", {"url": page.as_uri()})

    def evaluate(self, expression: str) -> Any:
        return self.command("POST", "execute/sync", {"script": f"return {expression}", "args": []})

    def each(self, selector: str, expression: str = "it.textContent") -> list[Any]:
        """`expression` of each element `it` that matches."""
        return list(
            self.evaluate(f"[...document.querySelectorAll({selector!r})].map(it => {expression})")
        )


@contextmanager
def firefox(folder: Path, is_dark: bool) -> Iterator[Browser]:
    log = folder / "geckodriver.log"
    with ExitStack() as stack:
        proxy = stack.enter_context(Proxy())
        stack.callback(proxy.shutdown)
        driver = subprocess.Popen(
            [
                programs.GECKODRIVER,
                "--port",
                "0",
                "--websocket-port",
                "0",
                "--profile-root",
                folder,
            ],
            stdout=stack.enter_context(log.open("w")),
            stderr=subprocess.STDOUT,
            env={**os.environ, "HOME": str(folder)},
            start_new_session=True,
        )
        stack.callback(driver.wait)
        # The group holds the driver and the browser that it starts.
        stack.callback(os.killpg, driver.pid, signal.SIGKILL)

        def addresses() -> list[str]:
            return re.findall(r"Listening on (127\.0\.0\.1:\d+)\n", log.read_text())

        wait_for(lambda: len(addresses()), 1, "addresses that geckodriver listens on")
        browser = Browser(f"http://{addresses()[0]}", proxy, is_dark)
        stack.callback(browser.command, "DELETE", "")
        yield browser
