#!/usr/bin/env bash
# Builds, runs and tests Weirgate. Whatever that needs is installed into .tools, without root.
set -euo pipefail

usage() {
    cat <<'EOF'
Usage: ./build.sh [COMMAND]

  build                 Build dist/weirgate.wasm and dist/weirgate (the default)
  run                   Play a short drill through Envoy, and write its report
  run POLICY [FLAGS]    Serve a policy until Ctrl-C; FLAGS are those of `weirgate serve`
  package               Build, and write a tarball, an OCI image and checksums to dist/package
  test [PYTEST-ARGS]    Run every check
  lint                  Run only the format, lint, type and dependency checks
  integration [ARGS]    Run only the integration tests; ARGS go to pytest
  bench [NAME] [FLAGS]  Run one benchmark or all: overhead, turn, workers, start, stream, bodies, crowd, agents,
                        pools, incidents, fairness, adaptive, wait, names, fleet, agreement
  bench traces FILE...  Replay recorded traffic against a token limit; give absolute paths
  bench replay FILE...  Time the simulator on recorded traffic; give absolute paths
  fuzz TARGET [FLAGS]   Fuzz a target named in fuzz/seeds for 20 minutes; FLAGS go to libFuzzer
  soak [--minutes N]    Run every feature in Envoy for 30 minutes, with random faults, hang-ups and reloads
  reloads [FLAGS]       Measure Envoy's memory over 200 reloads of a policy with 5,000 tenants
  install-check         Install the last commit with `cargo install --git`, and try the result
  mesh-schemas FILE...  Validate the manifests for meshes against their projects' CRD files
  real-server           Try the filter in front of a real llama.cpp server
  real-caches           Count the cache hits of conversations at two real llama.cpp servers
  real-translation      Have the other protocols' SDKs talk to a real llama.cpp server that speaks only Chat
  semantic-cache        Count the semantic cache's hits and false hits, with a real embedding model
  tool NAME             Install a program and print its path: envoy, envoy-oldest, python, llama-server,
                        litellm, smg, vllm-router, etcd, geckodriver, prometheus, promtool, crane, weed, cargo-deny,
                        cargo-machete or cargo-fuzz
EOF
}

caller_dir=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")"
source scripts/tools.sh
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}

# build_module OUTPUT TARGET-DIR [CARGO-ARGS]
build_module() {
    cargo_wasm build --profile module --target-dir "$2" "${@:3}"
    mkdir -p "$(dirname "$1")"
    cargo run --locked --quiet -p weirgate-postlink <"$2/$WASM_TARGET/module/weirgate.wasm" >"$1.new"
    # One that has not changed keeps its date, so that the command is not built again.
    if cmp -s "$1.new" "$1"; then rm "$1.new"; else mv "$1.new" "$1"; fi
}

use_module() {
    build_module dist/weirgate.wasm "$CARGO_TARGET_DIR"
    # The command carries this one, instead of building another.
    export WEIRGATE_MODULE=$PWD/dist/weirgate.wasm
}

build() {
    use_module
    cargo build --locked --release -p weirgate-cli
    install "$CARGO_TARGET_DIR/release/weirgate" dist/weirgate
}

use_envoy() {
    ENVOY=$(tool envoy)
    export ENVOY
}

use_etcd() {
    ETCD=$(tool etcd)
    export ETCD
}

lint() {
    pip_install scripts/pins/{lint,conda}.txt integration/requirements.txt
    local deny machete
    deny=$(tool cargo-deny)
    machete=$(tool cargo-machete)
    "$deny" --locked --workspace check licenses
    # Given a relative path, it skips the root package and still succeeds.
    "$machete" "$PWD/Cargo.toml" "$PWD"/{cli,fuzz,postlink,src/config,src/core,src/json,src/services/*,src/translate}/Cargo.toml
    "$PYTHON" scripts/import_circles.py
    cargo fmt --all --check
    cargo clippy --locked --workspace --all-targets -- -D warnings
    cargo_wasm clippy -- -D warnings
    cargo_wasm clippy --features crash-on-request -- -D warnings
    "$PYTHON" -m ruff check
    "$PYTHON" -m ruff format --check
    "$PYTHON" -m mypy
    "$VENV/bin/shellcheck" --external-sources build.sh scripts/*.sh .ci/run
}

prepare_tests() {
    build
    # A target directory of its own, or the two modules would rebuild each other on every run.
    build_module dist/test/weirgate-crash.wasm "$CARGO_TARGET_DIR/crash" --features crash-on-request
    pip_install integration/requirements.txt
    use_envoy
    ENVOY_OLDEST=$(tool envoy-oldest)
    GECKODRIVER=$(tool geckodriver)
    PROMETHEUS=$(tool prometheus)
    PROMTOOL=$(tool promtool)
    CRANE=$(tool crane)
    WEED=$(tool weed)
    export ENVOY_OLDEST GECKODRIVER PROMETHEUS PROMTOOL CRANE WEED
    use_etcd
}

# The core's tests run on a fake clock, so they can make do with the CPU that the others leave.
run_tests() {
    local log=$CARGO_TARGET_DIR/core-tests.log status=0
    cargo test --locked --workspace --no-run
    nice -n 19 cargo test --locked --workspace --test core >"$log" 2>&1 &
    cargo test --locked --workspace --lib --bin weirgate --test command &&
        "$PYTHON" -m pytest integration "$@" || status=$?
    wait $! || status=$?
    cat "$log"
    return "$status"
}

run() {
    local weirgate=$PWD/dist/weirgate
    build
    use_envoy
    cd "$caller_dir"
    if (($# == 0)); then exec "$weirgate" demo --report "${weirgate%/*}/report.html"; else exec "$weirgate" serve "$@"; fi
}

command=${1:-build}
shift || true
case $command in
build) build ;;
run) run "$@" ;;
package)
    build
    python3 scripts/package.py dist/package
    ;;
lint) lint ;;
test)
    lint
    prepare_tests
    run_tests "$@"
    ;;
integration)
    prepare_tests
    "$PYTHON" -m pytest integration "$@"
    ;;
bench)
    build
    use_envoy
    use_etcd
    [[ ! ${*:-overhead} =~ ^(overhead|turn)$ ]] || LITELLM=$(tool litellm)
    [[ ! ${1:-agents} =~ agents|overhead|turn ]] || { SMG=$(tool smg) && VLLM_ROUTER=$(tool vllm-router); }
    export LITELLM SMG VLLM_ROUTER
    # Debian keeps haproxy in /usr/sbin, which is not on an ordinary user's PATH.
    PATH=$PATH:/usr/sbin cargo bench --locked -p weirgate-cli --bench envoy -- "$@"
    ;;
fuzz)
    [[ -d fuzz/seeds/${1:-none} ]] || die "name a target: $(cd fuzz/seeds && echo *)"
    use_module
    fuzzer=$(tool cargo-fuzz)
    mkdir -p "fuzz/corpus/$1"
    # Safe Rust needs no sanitizer, and so no nightly compiler.
    WEIRGATE_FUZZ=$1 exec "$fuzzer" fuzz run weirgate-fuzz \
        --sanitizer none --features libfuzzer --codegen-units 16 --target-dir "$CARGO_TARGET_DIR/fuzz" \
        fuzz/{corpus,seeds}/"$1" -- -max_total_time=1200 -timeout=20 -print_final_stats=1 "${@:2}"
    ;;
soak)
    build
    use_envoy
    use_etcd
    WEED=$(tool weed)
    pip_install integration/requirements.txt
    WEED=$WEED PYTHONPATH=integration exec "$PYTHON" -m soak "$@"
    ;;
install-check)
    use_envoy
    pip_install integration/requirements.txt
    exec "$PYTHON" integration/cargo_install.py
    ;;
reloads | real-server | real-caches | real-translation | semantic-cache)
    build
    use_envoy
    pip_install integration/requirements.txt
    exec "$PYTHON" "integration/${command/-/_}.py" "$@"
    ;;
mesh-schemas)
    build
    pip_install integration/requirements.txt
    script=$PWD/integration/mesh_schemas.py
    cd "$caller_dir"
    exec "$PYTHON" "$script" "$@"
    ;;
tool) tool "${1:-}" ;;
help | -h | --help) usage ;;
*)
    usage >&2
    exit 2
    ;;
esac
