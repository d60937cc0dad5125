"""Each cloud's token server on loopback, with a provider that takes only its unexpired tokens."""

import json
import time
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex
from typing import Any
from urllib.parse import parse_qsl

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from harness import sigv4
from harness.config import Config
from harness.lab import Lab
from harness.scripts import Received, Script, Step, document, fail, ok


def _json(status: int, body: Any) -> list[Step]:
    return document(status, json.dumps(body).encode())


class Cloud(ABC):
    """`provider` plays `script` for a good credential, and adds any other to `rejected`."""

    def __init__(self, lab: Lab, life: int) -> None:
        self.life = life
        self.is_refusing = False
        self.script: Script = ok
        # When each token expires, in the order of issue.
        self.issued: dict[str, float] = {}
        self.rejected: list[str] = []
        self.server, self.provider = lab.provider(), lab.provider()
        self.server.script, self.provider.script = self._answer, self._serve

    @property
    def pool(self) -> Config:
        return {"url": self.provider.url, "max_active": 16} | self._terms()

    def has_served_after(self, token: str) -> bool:
        """Whether a request has come since that token expired."""
        end = self.issued[token] - time.time() + time.monotonic()
        return bool(self.provider.seen) and self.provider.last.arrived > end

    def issue(self) -> str:
        token = token_hex(16)
        self.issued[token] = time.time() + self.life
        return token

    def _serve(self, request: Received) -> list[Step]:
        try:
            self.check(request)
        except (AssertionError, KeyError) as error:
            self.rejected.append(f"{request.path}: {error!r}")
            return fail(401)(request)
        return self.script(request)

    def check(self, request: Received) -> None:
        token = request.headers["authorization"].removeprefix("Bearer ")
        assert time.time() < self.issued[token], "it has expired"

    def _grant(self) -> list[Step]:
        token = {"token_type": "Bearer", "access_token": self.issue(), "expires_in": self.life}
        return _json(200, token)

    @abstractmethod
    def _terms(self) -> Config: ...

    @abstractmethod
    def _answer(self, request: Received) -> list[Step]: ...


class Entra(Cloud):
    SECRET = "client~secret+&= é"

    def _terms(self) -> Config:
        url = f"{self.server.url}/tenant/oauth2/v2.0/token"
        client = {"token_url": url, "client_id": "app", "secret_env": "CLIENT_SECRET"}
        return {"provider": "azure", "credential": {"oauth2": client}}

    @property
    def env(self) -> dict[str, str]:
        return {"CLIENT_SECRET": self.SECRET}

    def _answer(self, request: Received) -> list[Step]:
        is_right = dict(parse_qsl(request.body.decode())) == {
            "grant_type": "client_credentials",
            "client_id": "app",
            "client_secret": self.SECRET,
            "scope": "https://cognitiveservices.azure.com/.default",
        }
        if is_right and request.path == "/tenant/oauth2/v2.0/token" and not self.is_refusing:
            return self._grant()
        error = {"error": "invalid_client", "error_codes": [7000215]}
        return _json(401, error | {"error_description": f"{self.SECRET} is wrong"})


class Google(Cloud):
    _EMAIL = "gate@demo.iam.gserviceaccount.test"

    def __init__(self, lab: Lab, life: int, key_file: Path) -> None:
        super().__init__(lab, life)
        self.key_file = key_file
        self._key = rsa.generate_private_key(65537, 2048)
        self.pem = self._key.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
        ).decode()
        account = {"type": "service_account", "client_email": self._EMAIL, "private_key": self.pem}
        account |= {"private_key_id": "first", "token_uri": f"{self.server.url}/token"}
        key_file.write_text(json.dumps(account, indent=2))

    def _terms(self) -> Config:
        return {"provider": "vertex", "credential": {"google": {"key_file": str(self.key_file)}}}

    def _answer(self, request: Received) -> list[Step]:
        form = dict(parse_qsl(request.body.decode()))
        claims = jwt.decode(
            form["assertion"],
            self._key.public_key(),
            ["RS256"],
            options={"require": ["iat", "exp"]},
            audience="https://oauth2.googleapis.com/token",
            issuer=self._EMAIL,
        )
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
        assert claims["exp"] - claims["iat"] <= 3600
        return _json(400, {"error": "invalid_grant"}) if self.is_refusing else self._grant()


class Aws(Cloud):
    """Gives keys as the agents of ECS and of EKS Pod Identity do."""

    # Envoy 1.36 renews in the keys' last second, which leaves a slow machine no time to deliver.
    _GRACE = 2

    def _terms(self) -> Config:
        return {"provider": "bedrock", "credential": {"aws": {"region": "us-east-1"}}}

    @property
    def env(self) -> dict[str, str]:
        return sigv4.NO_OTHER_KEYS | {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.server.url}/keys"
        }

    @staticmethod
    def _keys(name: str) -> sigv4.Keys:
        return sigv4.Keys(name, f"secret/{name}", f"session+{name}")

    def _answer(self, request: Received) -> list[Step]:
        if self.is_refusing:
            return _json(403, {})
        keys = self._keys(self.issue())
        end = datetime.fromtimestamp(self.issued[keys.id] - self._GRACE, UTC)
        named = {"AccessKeyId": keys.id, "SecretAccessKey": keys.secret, "Token": keys.token}
        return _json(200, named | {"Expiration": f"{end:%Y-%m-%dT%H:%M:%SZ}"})

    def check(self, request: Received) -> None:
        keys = self._keys(sigv4.key_id(request) or "")
        sigv4.verify(request, keys)
        assert time.time() < self.issued[keys.id], "they have expired"
