from contextlib import ExitStack
from dataclasses import fields
from functools import cache

import pytest

pytest.register_assert_rewrite("harness")

from harness import programs
from harness.client import Http1, Http2
from harness.lab import Lab
from harness.pools import AMPLE_RETRIES, Pool, Terms, policy_with
from harness.store import Store

# These need many Envoys with two workers. In one process, each file uses those of the one before.
FLEETS = ["test_fleet", "test_queues", "test_defer", "test_fleet_faults"]
# The slowest go first, so that the processes finish together.
FIRST = [*FLEETS, "test_restarts", "test_mesh", "test_serve_reload", "test_soak"]
FIRST += ["test_monitoring", "test_reload"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keeps each file's tests in one process, where they share its Envoys."""
    for test in items:
        file = test.path.stem
        test.add_marker(pytest.mark.xdist_group("fleets" if file in FLEETS else file))
    places = {file: place for place, file in enumerate(FIRST)}
    items.sort(key=lambda test: places.get(test.path.stem, len(FIRST)))


def pytest_configure(config):
    config.addinivalue_line("markers", "both_envoys: also run on the oldest supported Envoy")
    config.addinivalue_line("markers", "both_hops: run with and without `retry` in `own_class`")
    config.addinivalue_line("markers", "own_class(**keys): a class for the `pool` fixture's tenant")
    config.addinivalue_line("markers", "pool(**keys): settings of the `pool` fixture's pool")
    config.addinivalue_line("markers", "tenant(**keys): settings of the `pool` fixture's tenant")
    config.addinivalue_line("markers", "price(**keys): prices of the `pool` fixture's model")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_envoys"):
        envoys = [programs.ENVOY, programs.ENVOY_OLDEST]
        metafunc.parametrize("envoy", envoys, ids=["current", "oldest"])
    if metafunc.definition.get_closest_marker("both_hops"):
        metafunc.parametrize("hops", [1, 2], ids=["one-hop", "two-hops"])


@pytest.fixture
def envoy():
    return programs.ENVOY


@pytest.fixture
def hops():
    return None


@pytest.fixture(params=[Http1, Http2], ids=["http1", "http2"])
def http(request):
    return request.param


@pytest.fixture
def lab(tmp_path, envoy):
    with Lab(tmp_path, envoy) as lab:
        yield lab


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with ExitStack() as cleanup:
        store = Store(cleanup, tmp_path_factory.mktemp("store"))
        store.start()
        store.add_bucket()
        yield store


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
    terms = {name: mark.kwargs if mark else {} for name, mark in marks.items()}
    if setting(test)[1]:
        terms["own_class"] = {"retry": AMPLE_RETRIES} | terms["own_class"]
    return Terms(**terms)


def setting(test):
    """The Envoy that a test runs on, and whether behind a front hop."""
    params = test.callspec.params if hasattr(test, "callspec") else {}
    return params.get("envoy", programs.ENVOY), params.get("hops") == 2


@pytest.fixture(scope="module")
def pools(request, tmp_path_factory):
    """Starts each Envoy when it is first needed, with the pools of all the tests that use it."""
    tests = [test for test in request.session.items if test.path == request.path]
    names = {test: f"test{n}" for n, test in enumerate(tests) if "pool" in test.fixturenames}

    @cache
    def start(envoy, has_front):
        sharing = [test for test in names if setting(test) == (envoy, has_front)]
        terms = {names[test]: marked_terms(test) for test in sharing}
        lab = labs.enter_context(Lab(tmp_path_factory.mktemp("pools"), envoy))
        policy = policy_with(request.module.POLICY, terms, lab.main.url, lab.spare.url)
        return lab.start(policy), lab.main, lab.spare

    with ExitStack() as labs:
        yield lambda test: Pool(names[test], *start(*setting(test)))


@pytest.fixture
def pool(request, pools, envoy, hops):
    """An unused pool, model and tenant, added to the file's POLICY as the test's marks say."""
    pool = pools(request.node)
    pool.provider.forget()
    pool.spare.forget()
    yield pool
    pool.gate.hang_up_all()
    pool.gate.wait_until_idle()
