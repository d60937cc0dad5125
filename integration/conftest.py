from contextlib import ExitStack
from dataclasses import fields
from functools import cache

import pytest

pytest.register_assert_rewrite("harness")

from harness import programs
from harness.client import Http1, Http2
from harness.lab import Lab
from harness.pools import Pool, Terms, policy_with


def pytest_configure(config):
    config.addinivalue_line("markers", "both_envoys: also run on the oldest supported Envoy")
    config.addinivalue_line("markers", "pool(**keys): settings of the `pool` fixture's pool")
    config.addinivalue_line("markers", "tenant(**keys): settings of the `pool` fixture's tenant")
    config.addinivalue_line("markers", "price(**keys): prices of the `pool` fixture's model")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_envoys"):
        envoys = [programs.ENVOY, programs.ENVOY_OLDEST]
        metafunc.parametrize("envoy", envoys, ids=["current", "oldest"])


@pytest.fixture
def envoy():
    return programs.ENVOY


@pytest.fixture(params=[Http1, Http2], ids=["http1", "http2"])
def http(request):
    return request.param


@pytest.fixture
def lab(tmp_path, envoy):
    with Lab(tmp_path, envoy) as lab:
        yield lab


@pytest.fixture(scope="module")
def shared(request, tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("shared")) as lab:
        yield lab, lab.start(request.module.POLICY, env=getattr(request.module, "ENV", None))


@pytest.fixture
def gate(shared):
    """One Envoy for a whole file, with the file's POLICY: for tests that leave no state behind."""
    lab, gate = shared
    lab.main.forget()
    lab.spare.forget()
    yield gate
    gate.hang_up_all()


@pytest.fixture
def main(shared, gate):
    """The provider behind the pool `main` of `gate`."""
    return shared[0].main


@pytest.fixture
def spare(shared, gate):
    return shared[0].spare


def marked_terms(test):
    marks = {key.name: test.get_closest_marker(key.name) for key in fields(Terms)}
    return Terms(**{name: mark.kwargs if mark else {} for name, mark in marks.items()})


@pytest.fixture(scope="module")
def pools(request, tmp_path_factory):
    """Starts each Envoy when it is first needed, with the pools of all the file's tests."""
    tests = [test for test in request.session.items if test.path == request.path]
    names = {test: f"test{n}" for n, test in enumerate(tests) if "pool" in test.fixturenames}
    terms = {name: marked_terms(test) for test, name in names.items()}

    @cache
    def start(envoy):
        lab = labs.enter_context(Lab(tmp_path_factory.mktemp("pools"), envoy))
        return lab.start(policy_with(request.module.POLICY, terms, lab.main.url)), lab.main

    with ExitStack() as labs:
        yield lambda test, envoy: Pool(names[test], *start(envoy))


@pytest.fixture
def pool(request, pools, envoy):
    """An unused pool, model and tenant, added to the file's POLICY as the test's marks say."""
    pool = pools(request.node, envoy)
    pool.provider.forget()
    yield pool
    pool.gate.hang_up_all()
    pool.gate.wait_until_idle()
