use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Context, Error};

/// An input's positions in the data directory: versioned JSON, replaced whole. Its calls block.
#[derive(Clone, Debug)]
pub struct StateFile {
    folder: PathBuf,
    path: PathBuf,
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    state: T,
}

impl StateFile {
    /// `DATA_DIR/kind/NAME.json`, where `NAME` is the input's. Earlier versions are read too, so the
    /// type of the state must take them.
    pub fn new(context: &Context, kind: &str, version: u32) -> Result<Self, Error> {
        let folder = context.host.data_dir()?.join(kind);
        Ok(Self { path: folder.join(format!("{}.json", context.name)), folder, version })
    }

    pub fn load<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let path = self.path.display();
        let bytes = match fs::read(&self.path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(Error::permanent(format!("cannot read {path}: {error}"))),
        };
        let damaged =
            |error| Error::permanent(format!("{path} is damaged ({error}); delete it to read from the start"));
        let stored: Stored<serde_json::Value> = serde_json::from_slice(&bytes).map_err(damaged)?;
        if !(1..=self.version).contains(&stored.version) {
            return Err(Error::permanent(format!(
                "{path} has format version {}, and this pipe reads 1 to {}; run the release that wrote it",
                stored.version, self.version
            )));
        }
        serde_json::from_value(stored.state).map_err(damaged)
    }

    /// After a crash the file holds either the old state or the new one.
    pub fn save<T: Serialize>(&self, state: &T) -> Result<(), Error> {
        self.replace(state).map_err(|error| Error::transient(format!("cannot write {}: {error}", self.path.display())))
    }

    fn replace<T: Serialize>(&self, state: &T) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let draft = self.path.with_extension("draft");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(&Stored { version: self.version, state })?)?;
        file.sync_all()?;
        fs::rename(&draft, &self.path)?;
        File::open(&self.folder)?.sync_all()
    }
}
