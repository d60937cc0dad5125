"""Checks an AWS signature as the service would, with botocore's signer as the judge."""

import re
from dataclasses import dataclass
from hashlib import sha256
from urllib.parse import parse_qsl

from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
from botocore.credentials import Credentials  # type: ignore[import-untyped]

from harness.scripts import Received

# Envoy then finds no keys but a test's own, and asks no cloud for any.
NO_OTHER_KEYS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_ACCESS_KEY_ID": "",
    "AWS_SECRET_ACCESS_KEY": "",
    "AWS_SESSION_TOKEN": "",
    "AWS_WEB_IDENTITY_TOKEN_FILE": "",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": "",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI": "",
}
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=([^/]+)/([^,]+), ?SignedHeaders=([^,]+), ?Signature=(\w+)"
)


@dataclass(frozen=True)
class Keys:
    id: str = "AKIDPOOL"
    secret: str = "pool/secret+key"
    token: str | None = None

    @property
    def env(self) -> dict[str, str]:
        """For `lab.start(..., env=keys.env, new_process=True)`."""
        own = {"AWS_ACCESS_KEY_ID": self.id, "AWS_SECRET_ACCESS_KEY": self.secret}
        return NO_OTHER_KEYS | own | {"AWS_SESSION_TOKEN": self.token or ""}


KEYS = Keys()


def key_id(request: Received) -> str | None:
    """That of the keys with which it claims to be signed."""
    parts = _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))
    return parts[1] if parts else None


def verify(
    request: Received, keys: Keys = KEYS, region: str = "us-east-1", service: str = "bedrock"
) -> None:
    """Fails unless the request, as it arrived, is signed with these keys."""
    headers = request.headers
    parts = _AUTHORIZATION.fullmatch(headers.get("authorization", ""))
    assert parts, "it is not signed"
    names, moment = parts[3].split(";"), headers["x-amz-date"]
    assert (parts[1], parts[2]) == (keys.id, f"{moment[:8]}/{region}/{service}/aws4_request")
    assert {"host", *(name for name in headers if name.startswith("x-amz-"))} <= set(names)
    assert headers.get("x-amz-security-token") == keys.token
    # botocore would take this header's word for the body.
    digest = sha256(request.body).hexdigest()
    assert headers.get("x-amz-content-sha256", digest) == digest

    path, _, query = request.path.partition("?")
    same = AWSRequest(
        request.method,
        f"http://{headers['host']}{path}",
        {name: headers[name] for name in names},
        request.body,
        parse_qsl(query, keep_blank_values=True),
    )
    same.context["timestamp"] = moment
    signer = SigV4Auth(Credentials(keys.id, keys.secret, keys.token), service, region)
    expected = signer.signature(signer.string_to_sign(same, signer.canonical_request(same)), same)
    assert parts[4] == expected, "its signature is not botocore's"
