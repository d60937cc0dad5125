"""Pack dist/ as a tarball and an OCI image, with checksums. The same files give the same bytes."""

import argparse
import gzip
import hashlib
import io
import json
import platform
import subprocess
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMAND = ROOT / "dist/weirgate"
MODULE = ROOT / "dist/weirgate.wasm"
# They keep their places, so that the manual's links hold.
EXTRAS = ["LICENSE", "README.md", "docs/**/*.md", "envoy/**/*.yaml", "monitoring/*"]
OCI = "application/vnd.oci.image"


def tar(files: dict[str, bytes], program: str | None = None) -> bytes:
    """A new TarInfo has no time and no owner."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in sorted(files.items()):
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            entry.mode = 0o755 if name == program else 0o644
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def compress(content: bytes) -> bytes:
    return gzip.compress(content, mtime=0)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def checksums(files: dict[str, bytes]) -> bytes:
    """As `sha256sum --check` reads them."""
    return "".join(f"{sha256(files[name])}  {name}\n" for name in sorted(files)).encode()


def as_json(document: object) -> bytes:
    return json.dumps(document, sort_keys=True).encode()


def tarball(folder: str) -> bytes:
    files = {path.name: path.read_bytes() for path in (COMMAND, MODULE)}
    extras = (path for pattern in EXTRAS for path in ROOT.glob(pattern) if path.is_file())
    files |= {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in extras}
    files["SHA256SUMS"] = checksums(files)
    inside = {f"{folder}/{name}": content for name, content in files.items()}
    return compress(tar(inside, program=f"{folder}/{COMMAND.name}"))


def image(version: str) -> bytes:
    """An OCI image layout. Istio and Envoy Gateway look for plugin.wasm in a last tar.gz layer."""
    files = {"oci-layout": as_json({"imageLayoutVersion": "1.0.0"})}

    def blob(kind: str, content: bytes) -> dict[str, object]:
        digest = sha256(content)
        files[f"blobs/sha256/{digest}"] = content
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    layer = tar({"plugin.wasm": MODULE.read_bytes()})
    config = {
        "architecture": "wasm",
        "os": "wasip1",
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(layer)}"]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{OCI}.manifest.v1+json",
        "config": blob("config.v1+json", as_json(config)),
        "layers": [blob("layer.v1.tar+gzip", compress(layer))],
        "annotations": {
            "module.wasm.image/variant": "compat",
            "org.opencontainers.image.title": "weirgate",
            "org.opencontainers.image.version": version,
        },
    }
    entry = blob("manifest.v1+json", as_json(manifest))
    entry["annotations"] = {"org.opencontainers.image.ref.name": version}
    index = {"schemaVersion": 2, "mediaType": f"{OCI}.index.v1+json", "manifests": [entry]}
    return tar(files | {"index.json": as_json(index)})


def package(out: Path) -> None:
    version = subprocess.check_output([COMMAND, "--version"], text=True).split()[-1]
    folder = f"weirgate-{version}-{platform.system()}-{platform.machine()}".lower()
    files = {
        f"{folder}.tar.gz": tarball(folder),
        f"weirgate-{version}-module.oci.tar": image(version),
    }
    files["SHA256SUMS"] = checksums(files)
    out.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (out / name).write_bytes(content)
        print(out / name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder to write to")
    package(parser.parse_args().out)
