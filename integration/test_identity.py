"""Who the caller is, from each source. Only the tenant `oncall` is critical by default."""

import base64
import hashlib
import json
import ssl
from dataclasses import replace
from datetime import datetime

import jwt
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from harness.apis import CALLER_KEY, azure_chat, chat, gemini, messages
from harness.client import SERVED
from harness.config import TYPE, http_filters, listener
from harness.scripts import at_first, fail

DENIED = (403, "policy_denied")
RETRYING = "{critical: {retry: {}}, interactive: {retry: {}}}"
JWT_SECRET = b"a secret that only these tests know"


def start(lab, source, oncall="oncall", edit=None, classes="{critical: {}, interactive: {}}"):
    policy = f"""
        identity: {{tenant: {source}}}
        pools: {{main: {{max_active: 4}}}}
        classes: {classes}
        tenants: {{"{oncall}": {{classes: [critical]}}}}
    """
    return lab.start(policy, edit=edit)


def classes(provider):
    return [seen.headers["x-weirgate-class"] for seen in provider.seen]


def verify_jwts(payload_key):
    key = {"kty": "oct", "k": base64.urlsafe_b64encode(JWT_SECRET).rstrip(b"=").decode()}
    provider = {
        "local_jwks": {"inline_string": json.dumps({"keys": [key]})},
        "payload_in_metadata": payload_key,
    }
    optional = {"requires_any": {"requirements": [{"provider_name": "idp"}, {"allow_missing": {}}]}}
    authn = {
        "@type": TYPE + "envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication",
        "providers": {"idp": provider},
        "rules": [{"match": {"prefix": "/"}, "requires": optional}],
    }
    entry = {"name": "envoy.filters.http.jwt_authn", "typed_config": authn}
    return lambda config: http_filters(listener(config)).insert(0, entry)


def with_jwt(claims):
    token = jwt.encode(claims, JWT_SECRET, "HS256")
    return messages().with_headers({"authorization": f"Bearer {token}"})


def ask_for_client_certificates(authority):
    def inline(pem):
        return {"inline_string": pem.bytes().decode()}

    server = authority.issue_cert("localhost")
    certificate = {
        "certificate_chain": inline(server.cert_chain_pems[0]),
        "private_key": inline(server.private_key_pem),
    }
    context = {
        "@type": TYPE + "envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
        "common_tls_context": {
            "tls_certificates": [certificate],
            "validation_context": {"trusted_ca": inline(authority.cert_pem)},
        },
    }
    tls = {"name": "envoy.transport_sockets.tls", "typed_config": context}
    return lambda config: listener(config)["filter_chains"][0].update(transport_socket=tls)


def mesh_certificate(authority, name):
    """Built by hand, because trustme cannot write a URI SAN."""
    key = ec.generate_private_key(ec.SECP256R1())
    names = [
        x509.UniformResourceIdentifier(f"spiffe://mesh.test/{name}"),
        x509.DNSName(f"{name}.mesh.test"),
    ]
    issuer = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    certificate = (
        x509.CertificateBuilder(
            issuer_name=issuer.subject,
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=datetime(2020, 1, 1),
            not_valid_after=datetime(2999, 1, 1),
        )
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(load_pem_private_key(authority.private_key_pem.bytes(), None), SHA256())
    )
    key_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return trustme.LeafCert(key_pem, certificate.public_bytes(Encoding.PEM), [])


def client_tls(authority, certificate=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    if certificate:
        certificate.configure_cert(context)
    return context


def test_without_identity_every_caller_is_the_default_tenant(lab):
    gate = lab.start("pools: {main: {max_active: 4}}")
    gate.call(chat(tenant="oncall"))
    gate.wait_for("requests_total", 1, tenant="default")


def test_a_header_names_the_tenant_and_stops_at_the_filter(lab):
    gate = start(lab, "{header: x-team}")
    gate.call(chat().with_headers({"x-team": "oncall"}))
    gate.call(chat().with_headers({"x-team": "sales"}))
    gate.call(chat(tenant="oncall"))

    assert classes(lab.main) == ["critical", "interactive", "interactive"]
    assert "x-team" not in lab.main.seen[0].headers
    gate.wait_for("requests_total", 1, tenant="anonymous")


@pytest.mark.parametrize(
    ("source", "payload_key", "claims"),
    [
        ("{jwt_claim: sub}", "jwt", lambda name: {"sub": name}),
        ("{jwt_claim: org.id, jwt_payload: token}", "token", lambda name: {"org": {"id": name}}),
    ],
    ids=["sub", "nested"],
)
def test_a_verified_jwt_claim_names_the_tenant(lab, source, payload_key, claims):
    gate = start(lab, source, edit=verify_jwts(payload_key))
    gate.call(with_jwt(claims("oncall")))
    gate.call(with_jwt(claims("sales")).with_headers({"x-weirgate-tenant": "oncall"}))

    assert gate.call(with_jwt({"name": "oncall"})).outcome == DENIED
    assert gate.call(messages(tenant="oncall")).outcome == DENIED
    assert classes(lab.main) == ["critical", "interactive"]


def test_a_jwt_that_envoy_has_not_verified_names_no_one(lab):
    gate = start(lab, "{jwt_claim: sub}")
    assert gate.call(with_jwt({"sub": "oncall"})).outcome == DENIED
    assert gate.call(posing_as("oncall", chat())).outcome == DENIED


@pytest.mark.parametrize(
    ("field", "oncall"),
    [
        ("uri_san", "spiffe://mesh.test/oncall"),
        ("dns_san", "oncall.mesh.test"),
        ("subject", "CN=oncall"),
    ],
)
def test_a_client_certificate_names_the_tenant(lab, field, oncall):
    authority = trustme.CA()
    gate = start(lab, f"{{mtls: {field}}}", oncall, ask_for_client_certificates(authority))

    for name in ["oncall", "sales"]:
        gate.call(chat(), tls=client_tls(authority, mesh_certificate(authority, name)))

    assert gate.call(chat(), tls=client_tls(authority)).outcome == DENIED
    assert classes(lab.main) == ["critical", "interactive"]


def posing_as(name, request):
    return request.with_headers({"x-weirgate-caller": name})


@pytest.mark.both_envoys
def test_the_front_hop_passes_on_a_verified_claim_and_no_other(lab):
    source = "{jwt_claim: org.id, jwt_payload: token}"
    gate = start(lab, source, edit=verify_jwts("token"), classes=RETRYING)
    lab.main.script = at_first(1, fail(503))
    assert gate.call(with_jwt({"org": {"id": "oncall"}})).attempts == 2
    gate.call(posing_as("oncall", with_jwt({"org": {"id": "sales"}})))

    for request in [messages(), with_jwt({"name": "oncall"}), with_jwt({"org": {"id": ""}})]:
        assert gate.call(posing_as("oncall", request)).outcome == DENIED
    assert classes(lab.main) == ["critical", "critical", "interactive"]
    assert all("x-weirgate-caller" not in seen.headers for seen in lab.main.seen)


@pytest.mark.both_envoys
def test_the_front_hop_passes_on_a_certificates_name_and_no_other(lab):
    authority, oncall = trustme.CA(), "spiffe://mesh.test/oncall"
    gate = start(lab, "{mtls: uri_san}", oncall, ask_for_client_certificates(authority), RETRYING)
    lab.main.script = at_first(1, fail(503))
    for name in ["oncall", "sales"]:
        tls = client_tls(authority, mesh_certificate(authority, name))
        assert gate.call(posing_as(oncall, chat()), tls=tls).outcome == SERVED

    assert gate.call(posing_as(oncall, chat()), tls=client_tls(authority)).outcome == DENIED
    assert classes(lab.main) == ["critical", "critical", "interactive"]


def test_an_api_key_names_the_tenant_wherever_an_sdk_puts_it(lab):
    oncall, sales = (hashlib.sha256(key.encode()).hexdigest() for key in [CALLER_KEY, "sk-sales"])
    gate = start(lab, f"{{api_keys: {{oncall: [{oncall}], sales: [{sales}]}}}}")

    key_in_query = replace(gemini(), path=f"{gemini().path}?key={CALLER_KEY}", headers={})
    for request in [chat(), messages(), gemini(), azure_chat(), key_in_query]:
        assert gate.call(request).outcome == SERVED, request.path
    gate.call(chat().with_headers(chat.credential("sk-sales")))

    assert gate.call(chat().with_headers(chat.credential("sk-unknown"))).outcome == DENIED
    assert gate.call(chat().with_headers(chat.credential(oncall))).outcome == DENIED
    assert gate.call(replace(chat(), headers={})).outcome == DENIED
    assert classes(lab.main) == ["critical"] * 5 + ["interactive"]
