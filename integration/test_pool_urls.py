"""A pool's URL: its path prefix, its Host, and verified TLS."""

import ssl

import pytest
import trustme
from harness.apis import Request, chat, gemini
from harness.client import SERVED

UNAVAILABLE = (503, "route_unavailable")


def start(lab, url, **settings):
    return lab.start(f"pools: {{main: {{url: '{url}', max_active: 2}}}}", **settings)


def tls_provider(lab, authority, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    return lab.provider(context)


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def trust(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "roots.pem")
    return {"SSL_CERT_FILE": str(tmp_path / "roots.pem")}


@pytest.mark.parametrize("prefix", ["/team/llm", "/team/llm/"])
def test_the_urls_path_goes_before_the_requests(lab, prefix):
    gate = start(lab, lab.main.url + prefix)
    for request in [chat(), gemini(stream=True), Request("/v1/files?purpose=batch")]:
        assert gate.call(request).outcome == SERVED
        assert lab.main.last.path == "/team/llm" + request.path
        assert lab.main.last.headers["host"] == f"127.0.0.1:{lab.main.port}"


@pytest.mark.parametrize("base", ["/openai/v1", "/api/paas/v4"])
def test_a_base_url_that_ends_in_a_version_replaces_the_callers(lab, base):
    start(lab, lab.main.url + base).call(chat())
    assert lab.main.last.path == f"{base}/chat/completions"


def test_https_sends_the_pools_name_as_sni_and_host(lab, authority, trust):
    provider = tls_provider(lab, authority, "localhost")
    reply = start(lab, provider.url, env=trust).call(chat(stream=True))

    assert (reply.outcome, reply.body) == (SERVED, provider.last.sent)
    assert provider.last.server_name == "localhost"
    assert provider.last.headers["host"] == f"localhost:{provider.port}"


def test_a_certificate_from_an_unknown_authority_gets_no_request(lab, trust):
    provider = tls_provider(lab, trustme.CA(), "localhost")
    gate = start(lab, provider.url, env=trust)
    assert gate.call(chat()).outcome == UNAVAILABLE
    assert gate.envoy_stats("main.ssl.fail_verify_error") == {
        "cluster.main.ssl.fail_verify_error": 1
    }
    assert provider.seen == []


def test_a_certificate_for_another_name_gets_no_request(lab, authority, trust):
    provider = tls_provider(lab, authority, "elsewhere.test")
    gate = start(lab, provider.url, env=trust)
    assert gate.call(chat()).outcome == UNAVAILABLE
    assert gate.envoy_stats("main.ssl.fail_verify_san") == {"cluster.main.ssl.fail_verify_san": 1}
    assert provider.seen == []


def test_a_pool_that_refuses_connections_is_unavailable(lab):
    gate = start(lab, lab.provider(listening=False).url)
    assert gate.call(chat()).outcome == UNAVAILABLE
    gate.wait_for("attempts_total", 1, outcome="failure")
