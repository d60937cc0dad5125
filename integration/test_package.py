"""What `./build.sh package` makes, used away from the checkout."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest
from harness.installed import serves_and_drills
from harness.programs import CRANE, MODULE, ROOT, WEIRGATE


def package(folder):
    subprocess.run([sys.executable, ROOT / "scripts/package.py", folder], check=True)
    return folder


def unpack(archive, folder):
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return folder


def checked_names(folder):
    """Checks SHA256SUMS, and returns the names in it."""
    sums = dict(line.split("  ")[::-1] for line in (folder / "SHA256SUMS").read_text().splitlines())
    assert sums == {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in sums}
    return set(sums)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    return package(tmp_path_factory.mktemp("packages"))


@pytest.fixture
def unpacked(packages, tmp_path):
    (tarball,) = packages.glob("*.tar.gz")
    (folder,) = unpack(tarball, tmp_path / "unpacked").iterdir()
    return folder


@pytest.fixture
def alone(unpacked, tmp_path):
    """The tarball's command, with no other file."""
    (tmp_path / "my bin").mkdir()
    command = (unpacked / "weirgate").rename(tmp_path / "my bin/weirgate")
    shutil.rmtree(unpacked)
    return command


def test_checksums_cover_every_file(packages, unpacked):
    for folder in [packages, unpacked]:
        files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
        assert checked_names(folder) == files - {"SHA256SUMS"}
    wanted = {"weirgate", "weirgate.wasm", "LICENSE", "envoy/policy.yaml", "monitoring/alerts.yaml"}
    assert wanted <= checked_names(unpacked)


def test_packing_again_gives_the_same_bytes(packages, tmp_path):
    assert (package(tmp_path) / "SHA256SUMS").read_text() == (packages / "SHA256SUMS").read_text()


def test_the_command_alone_serves_a_policy_and_runs_a_drill(alone, tmp_path):
    serves_and_drills(alone, tmp_path)


def test_a_printed_configuration_says_how_to_get_a_missing_or_stale_module(alone):
    beside = alone.with_name("weirgate.wasm")

    def advice():
        command = [alone, "envoy", ROOT / "envoy/fleet.yaml"]
        printed = subprocess.run(command, capture_output=True, text=True, check=True)
        assert str(beside) in printed.stdout
        return printed.stderr

    assert "weirgate module" in advice()
    beside.write_bytes(b"\0asm of an older version")
    assert "is not the module of this program" in advice()
    subprocess.run([alone, "module", beside], check=True)
    assert beside.read_bytes() == MODULE.read_bytes()
    assert "weirgate module" not in advice()


@pytest.fixture
def registry():
    command = [CRANE, "registry", "serve", "--address", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield "127.0.0.1:" + re.search(r"port (\d+)", server.stderr.readline())[1]
        finally:
            server.terminate()


def test_the_image_can_be_pushed_and_pulled_as_the_meshes_do(packages, registry, tmp_path):
    def crane(*arguments):
        env = os.environ | {"DOCKER_CONFIG": str(tmp_path)}
        return subprocess.check_output([CRANE, *arguments], env=env)

    (archive,) = packages.glob("*.oci.tar")
    layout = unpack(archive, tmp_path / "layout")
    (entry,) = json.loads((layout / "index.json").read_text())["manifests"]
    version = subprocess.check_output([WEIRGATE, "--version"], text=True).split()[1]
    assert entry["annotations"]["org.opencontainers.image.ref.name"] == version

    image = f"{registry}/weirgate:{version}"
    crane("push", layout, image)
    assert b"PASS" in crane("validate", "--remote", image)
    assert crane("digest", image).decode().strip() == entry["digest"]

    (layer,) = json.loads(crane("manifest", image))["layers"]
    assert layer["mediaType"] == "application/vnd.oci.image.layer.v1.tar+gzip"
    blob = io.BytesIO(crane("blob", f"{registry}/weirgate@{layer['digest']}"))
    with tarfile.open(fileobj=blob, mode="r:gz") as files:
        assert files.extractfile("plugin.wasm").read() == MODULE.read_bytes()
