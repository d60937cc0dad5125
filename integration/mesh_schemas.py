"""Validates the manifests for Istio and Envoy Gateway against those projects' own CRD files."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from harness.config import Config
from harness.mesh import HOST, EnvoyGateway, Istio, pieces
from harness.programs import ROOT
from jsonschema import Draft4Validator

# Between them, every branch of the templates.
POLICIES = [
    (ROOT / "envoy/policy.yaml").read_text() + "spend: memory",
    """
    version: 1
    name: red
    identity: {tenant: {jwt_claim: sub, jwt_payload: payload}}
    pools:
      main: {url: "https://api.example.com/v1", credential: {env: KEY}, max_active: 1}
      service: {cluster: "outbound|80||a/b", max_active: 1}
    models: {big: {pool: main}, small: {pool: service}}
    """,
]


def strict(schema: Config) -> Config:
    """Refuses unknown fields, as `kubectl apply` does."""
    result = dict(schema)
    if "properties" in schema:
        result["properties"] = {key: strict(value) for key, value in schema["properties"].items()}
        if not schema.get("x-kubernetes-preserve-unknown-fields"):
            result.setdefault("additionalProperties", False)
    for key in ["items", "additionalProperties"]:
        if isinstance(schema.get(key), dict):
            result[key] = strict(schema[key])
    return result


def schemas(files: list[Path]) -> dict[tuple[str, str], Config]:
    """By apiVersion and kind."""
    found = {}
    # PyYAML would take a bare `=` for a tag.
    yaml.SafeLoader.add_constructor("tag:yaml.org,2002:value", lambda _, node: node.value)
    for document in (it for file in files for it in yaml.safe_load_all(file.read_bytes())):
        if isinstance(document, dict) and document.get("kind") == "CustomResourceDefinition":
            spec = document["spec"]
            for version in (version for version in spec["versions"] if version["served"]):
                schema = strict(version["schema"]["openAPIV3Schema"])
                schema["properties"] |= {key: {} for key in ["apiVersion", "kind", "metadata"]}
                found[f"{spec['group']}/{version['name']}", spec["names"]["kind"]] = schema
    return found


def problems(manifest: Config, schema: Any) -> list[str]:
    if schema is None:
        return [f"none of the files has a CRD for {manifest['apiVersion']}"]
    errors = Draft4Validator(schema).iter_errors(manifest)
    return [f"{error.json_path}: {error.message}" for error in errors]


def main() -> bool:
    parser = argparse.ArgumentParser(prog="./build.sh mesh-schemas", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="CRD-FILE")
    try:
        known = schemas(parser.parse_args().files)
    except (OSError, yaml.YAMLError) as error:
        parser.error(str(error))

    is_valid = True
    with TemporaryDirectory() as folder:
        for policy, mesh in ((text, it) for text in POLICIES for it in (Istio, EnvoyGateway)):
            flags = [*mesh.flags, "--host", HOST]
            for manifest in pieces(yaml.safe_load(policy), Path(folder), flags):
                if manifest["apiVersion"] == "v1":
                    continue
                found = problems(manifest, known.get((manifest["apiVersion"], manifest["kind"])))
                name = f"{manifest['kind']}/{manifest['metadata']['name']}"
                print(f"{name}: {'; '.join(found) or 'valid'}")
                is_valid &= not found
    return is_valid


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
