//! The file in which spend is kept: a redb database with a fleet's records. Later releases must read it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::panic;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use redb::{Database, DatabaseError, ReadableDatabase, ReadableTable, StorageError, TableDefinition};

const FORMAT: u64 = 1;
/// Holds `format` and `revision`.
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// Each record, with the revision that wrote it.
const RECORDS: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("records");

pub type Record = (u64, Vec<u8>);

#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    pub revision: u64,
    pub records: BTreeMap<String, Record>,
}

pub struct StateFile(Database);

impl StateFile {
    /// It is locked for as long as it is open.
    pub fn open(path: &Path) -> Result<(StateFile, Contents)> {
        if !path.try_exists()? {
            create(path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let damaged = |cause: String| {
            let fix = "restore it from a backup, or delete it to start every budget anew";
            anyhow!("{} is damaged ({cause}); {fix}", path.display())
        };
        // redb trusts a file's header, and can panic on a wrong one.
        let opened = panic::catch_unwind(|| {
            let mut database = Database::open(path)?;
            database.check_integrity().map(|_| StateFile(database))
        });
        let file = match opened.or(Err(damaged("its header is wrong".into())))? {
            Ok(file) => file,
            Err(DatabaseError::DatabaseAlreadyOpen) => {
                bail!(
                    "another `weirgate serve` keeps its spend in {}; stop it, or give this one its own --state",
                    path.display()
                )
            }
            Err(DatabaseError::Storage(StorageError::Io(error))) if error.raw_os_error().is_some() => {
                return Err(error).with_context(|| format!("cannot use {}", path.display()));
            }
            Err(error) => return Err(damaged(error.to_string())),
        };
        let format = file.number("format").map_err(|error| damaged(error.to_string()))?;
        ensure!(
            format == FORMAT,
            "{} has format {format}, and this release reads {FORMAT}; use a later release",
            path.display()
        );
        let contents = file.read().map_err(|error| damaged(error.to_string()))?;
        Ok((file, contents))
    }

    fn number(&self, name: &str) -> Result<u64> {
        Ok(self.0.begin_read()?.open_table(META)?.get(name)?.with_context(|| format!("it has no {name}"))?.value())
    }

    fn read(&self) -> Result<Contents> {
        let mut contents = Contents { revision: self.number("revision")?, ..Contents::default() };
        for entry in self.0.begin_read()?.open_table(RECORDS)?.iter()? {
            let (key, record) = entry?;
            contents.records.insert(key.value().into(), (record.value().0, record.value().1.into()));
        }
        Ok(contents)
    }

    /// Writes all or nothing, and returns once it is on the disk. `None` removes a record.
    pub fn write<'a>(
        &self,
        revision: u64,
        changes: impl IntoIterator<Item = (&'a str, Option<&'a Record>)>,
    ) -> Result<()> {
        let mut transaction = self.0.begin_write()?;
        // Otherwise redb would take damage to the last commit for a crash, and go back to the one before.
        transaction.set_two_phase_commit(true);
        let (mut meta, mut records) = (transaction.open_table(META)?, transaction.open_table(RECORDS)?);
        meta.insert("format", FORMAT)?;
        meta.insert("revision", revision)?;
        for (key, record) in changes {
            match record {
                Some((revision, value)) => records.insert(key, (*revision, &value[..]))?,
                None => records.remove(key)?,
            };
        }
        drop((meta, records));
        Ok(transaction.commit()?)
    }
}

/// It gets its name only when it is whole, so an empty file is always a damaged one.
fn create(path: &Path) -> Result<()> {
    let folder = path.parent().context("it has no folder")?;
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    StateFile(Database::create(draft.path())?).write(0, [])?;
    // Another process may have made it meanwhile.
    if let Err(refused) = draft.persist_noclobber(path)
        && !fs::exists(path)?
    {
        return Err(refused.error.into());
    }
    Ok(File::open(folder)?.sync_all()?)
}
