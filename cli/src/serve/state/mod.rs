//! The state folder. The filter keeps its spend there as it would in a fleet's etcd, by calls to this process.

pub mod file;
mod server;
mod store;

use std::fs::{DirBuilder, File};
use std::io::{self, Seek, Write};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use weirgate_core::Id;
use weirgate_core::policy::spend::{SERVE_LAST_RUN, SERVE_RUN, SERVE_TOKEN};

use self::server::Shared;
use self::store::Store;
use crate::key::random_hex;
use crate::policy_file::PolicyFile;
use crate::say::say;

pub struct State {
    /// `None` if the user has no home.
    folder: Option<PathBuf>,
    store: Shared,
    pub address: SocketAddr,
    pub token: String,
    run: String,
    /// The name of the run before this one, and the file whose lock shows that it is over.
    last_run: Option<(String, File)>,
}

impl State {
    pub fn start(chosen: Option<&Path>, policy_path: &Path, file: &PolicyFile, port: u16) -> Result<State> {
        let folder = chosen.map(Path::to_owned).or(default_folder(policy_path)?);
        let (store, token) = (Shared::default(), random_hex::<32>());
        let address = server::start(store.clone(), token.clone())?;
        let mut state = State { folder, store, address, token, run: random_hex::<16>(), last_run: None };
        if chosen.is_some() || file.policy().needs_state() {
            state.open()?;
        }
        // It only lets a successor have its slots sooner, so several may run on one fleet's policy file without it.
        if file.policy().needs_state() || file.policy().fleet.is_some() {
            state.last_run = state.succeed(port).ok();
        }
        Ok(state)
    }

    /// For Envoy's environment.
    pub fn variables(&self) -> Vec<(String, String)> {
        let last_run = self.last_run.as_ref().map_or("", |(name, _)| name);
        let all = [(SERVE_TOKEN, &*self.token), (SERVE_RUN, &self.run), (SERVE_LAST_RUN, last_run)];
        all.map(|(name, value)| (name.into(), value.into())).into()
    }

    pub fn open_for(&self, file: &PolicyFile) -> Result<()> {
        if file.policy().needs_state() { self.open() } else { Ok(()) }
    }

    /// Call once Envoy has gone.
    pub fn save(&self) -> Result<()> {
        self.store.lock().as_mut().map_or(Ok(()), Store::save)
    }

    fn open(&self) -> Result<()> {
        let mut store = self.store.lock();
        if store.is_none() {
            let folder = self.made_folder()?;
            let opened = store.insert(Store::open(folder.join("spend.redb"))?);
            say(&format!(
                "Spend is kept in the folder {}{}",
                folder.display(),
                if opened.is_empty() { " (nothing recorded yet)" } else { "" }
            ));
        }
        Ok(())
    }

    fn made_folder(&self) -> Result<&Path> {
        let folder = self.folder.as_deref().context("this user has no home; say where spend is kept with --state")?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.with_context(|| format!("cannot make {}; name another folder with --state", folder.display()))?;
        Ok(folder)
    }

    fn succeed(&self, port: u16) -> Result<(String, File)> {
        let path = self.made_folder()?.join(format!("run-{port}"));
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.try_lock()?;
        let last = io::read_to_string(&file)?;
        file.rewind()?;
        file.write_all(self.run.as_bytes())?;
        Ok((last, file))
    }
}

/// Links are not followed, since Kubernetes and deploy tools swap them with each version of a file.
fn default_folder(policy_path: &Path) -> Result<Option<PathBuf>> {
    let parts = path::absolute(policy_path)?;
    let mut path = PathBuf::new();
    parts
        .components()
        .for_each(|part| if part == path::Component::ParentDir { _ = path.pop() } else { path.push(part) });
    let name = format!("{}-{}", path.file_stem().unwrap_or_default().display(), Id::of(&path.to_string_lossy()));
    let home = etcetera::choose_base_strategy().ok().and_then(|folders| folders.state_dir());
    Ok(home.map(|home| home.join("weirgate").join(name)))
}
