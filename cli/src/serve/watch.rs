//! Notices when a file has new contents.

use std::fs;
use std::path::Path;
use std::time::Duration;

use tokio::time::sleep;

const POLL: Duration = Duration::from_millis(100);

/// The bytes, or why they cannot be read.
type Contents = Result<Vec<u8>, String>;

/// Reads the file again and again. Unlike notifications, that follows renames and swapped links on any file system.
pub struct Watch<'a> {
    path: &'a Path,
    reported: Option<Contents>,
}

impl<'a> Watch<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self { path, reported: None }
    }

    /// The first call gives the contents as they are. Two reads must agree, to let a save finish.
    pub async fn changed(&mut self) -> Contents {
        let mut earlier = None;
        loop {
            let contents = self.read();
            if self.reported.as_ref() != Some(&contents) && earlier.as_ref() == Some(&contents) {
                return self.reported.insert(contents).clone();
            }
            earlier = Some(contents);
            sleep(POLL).await;
        }
    }

    fn read(&self) -> Contents {
        fs::read(self.path).map_err(|error| format!("cannot read {}: {error}", self.path.display()))
    }
}
