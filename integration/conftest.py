import pytest

pytest.register_assert_rewrite("harness")

from harness import programs
from harness.client import Http1, Http2
from harness.lab import Lab


def pytest_configure(config):
    config.addinivalue_line("markers", "both_envoys: also run on the oldest supported Envoy")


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
