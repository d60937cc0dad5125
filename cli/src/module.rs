//! The filter's module: a file that the user names, or the copy inside this program.

use std::io::Write;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tempfile::NamedTempFile;

/// Empty in a debug build; see build.rs.
static CARRIED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/weirgate.wasm"));

#[derive(Args, Clone, Debug)]
pub struct Module {
    /// The filter's module [default: the one inside this program; in a printed configuration, weirgate.wasm beside it]
    #[arg(long = "module", value_name = "FILE.wasm")]
    path: Option<PathBuf>,
    #[arg(skip)]
    _unpacked: Option<Arc<NamedTempFile>>,
}

impl Module {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: Some(path.into()), _unpacked: None }
    }

    /// Where the module should be. It may not exist: a configuration can be meant for another machine.
    pub fn path(&self) -> Result<PathBuf> {
        Ok(match &self.path {
            Some(path) => path::absolute(path)?,
            None => env::current_exe()?.canonicalize()?.with_file_name("weirgate.wasm"),
        })
    }

    /// The module in a file that exists for as long as the result does.
    pub fn on_disk(&self) -> Result<Self> {
        if self.path.is_none() && !CARRIED.is_empty() {
            let unpack = || -> Result<_> {
                let mut file = tempfile::Builder::new().prefix("weirgate-").suffix(".wasm").tempfile()?;
                file.write_all(CARRIED)?;
                Ok(file)
            };
            let file = unpack().context("cannot unpack the module; set TMPDIR, or name a file with --module")?;
            return Ok(Self { path: Some(file.path().into()), _unpacked: Some(Arc::new(file)) });
        }
        let path = self.path()?;
        ensure!(path.is_file(), "no module at {}; build it with ./build.sh, or name it with --module", path.display());
        Ok(self.clone())
    }

    /// What is left to do before Envoy can run a printed configuration that names `path`.
    pub fn advice(&self) -> Result<Option<String>> {
        let path = self.path()?;
        let is_ours = self.path.is_none() && !CARRIED.is_empty();
        let problem = match fs::read(&path) {
            Err(_) => "cannot be read on this machine",
            Ok(found) if is_ours && found != CARRIED => "is not the module of this program",
            Ok(_) => return Ok(None),
        };
        Ok(Some(format!(
            "{} {problem}; write it with `weirgate module FILE`, and name it with --module",
            path.display()
        )))
    }
}

/// `weirgate module`.
pub fn write(path: &Path) -> Result<()> {
    ensure!(!CARRIED.is_empty(), "a debug build carries no module; ./build.sh makes dist/weirgate.wasm");
    fs::write(path, CARRIED).with_context(|| format!("cannot write {}", path.display()))
}
