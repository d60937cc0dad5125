//! Chooses the module that the command carries. Only a release build has one, since building it takes minutes.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const WASM_TARGET: &str = "wasm32-wasip1";
const PREBUILT: &str = "WEIRGATE_MODULE";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if let Err(error) = carry() {
        println!("cargo::error={error}");
    }
}

fn carry() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let module = if env::var("PROFILE")? == "release" { release_module(&out)? } else { Vec::new() };
    Ok(fs::write(out.join("weirgate.wasm"), module)?)
}

fn release_module(out: &Path) -> Result<Vec<u8>> {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let Some(path) = env::var_os(PREBUILT).filter(|path| !path.is_empty()).map(PathBuf::from) else {
        return build_module(&out.join("module"));
    };
    let problem = |cause: &str| format!("{PREBUILT} is {}: {cause}", path.display());
    if path.is_relative() {
        return Err(problem("give an absolute path").into());
    }
    println!("cargo::rerun-if-changed={}", path.display());
    let module = fs::read(&path).map_err(|error| problem(&error.to_string()))?;
    if module.starts_with(b"\0asm") { Ok(module) } else { Err(problem("it is not a WebAssembly module").into()) }
}

/// For `cargo install`, which builds nothing but the command.
fn build_module(target_dir: &Path) -> Result<Vec<u8>> {
    require_wasm_target()?;
    for source in ["src", ".cargo", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed=../{source}");
    }
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--locked", "--package", "weirgate", "--profile", "module", "--target", WASM_TARGET]);
    cargo.arg("--target-dir").arg(target_dir).current_dir("..").stdout(Stdio::null());
    // These are meant for the command's target, not the module's.
    for inherited in ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(inherited);
    }
    // The outer build holds the lock of its own folder for intermediate files.
    if !cargo.env("CARGO_BUILD_BUILD_DIR", target_dir).status()?.success() {
        return Err(
            format!("cannot build the module; set {PREBUILT} to a built weirgate.wasm, or use ./build.sh").into()
        );
    }
    weirgate_postlink::rewrite(&fs::read(target_dir.join(WASM_TARGET).join("module/weirgate.wasm"))?)
}

fn require_wasm_target() -> Result<()> {
    let mut rustc = Command::new(env::var("RUSTC")?);
    let libraries = rustc.args(["--print", "target-libdir", "--target", WASM_TARGET]).output()?.stdout;
    if Path::new(String::from_utf8(libraries)?.trim_end()).is_dir() {
        return Ok(());
    }
    let advice = format!("run `rustup target add {WASM_TARGET}`, or set {PREBUILT} to a built weirgate.wasm");
    Err(format!("the filter needs Rust's {WASM_TARGET} target; {advice}").into())
}
