//! Finds the files that a glob matches, and those that a rotation made of them.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::file_io::Inode;

const COMPRESSED: [&str; 6] = ["gz", "zst", "xz", "bz2", "lz4", "zip"];
const AS_A_SHELL_DOES: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

#[derive(Clone, Default)]
pub struct Glob(Pattern);

/// Where a file is, and what it is to the glob.
#[derive(Clone, PartialEq)]
pub struct Location {
    pub path: PathBuf,
    /// The path before any rotation: `app.log` for `app.log.1`.
    pub name: PathBuf,
    /// The glob matches `path` itself.
    pub is_matched: bool,
}

impl Location {
    pub fn is_rotated(&self) -> bool {
        !self.is_matched || self.path != self.name
    }
}

pub struct Found {
    pub location: Location,
    pub metadata: Metadata,
}

impl Glob {
    /// The error does not quote `pattern`.
    pub fn new(folder: &Path, pattern: &str) -> Result<Self, &'static str> {
        let folder = std::path::absolute(folder.join(".")).unwrap_or_else(|_| folder.into());
        let pattern: PathBuf =
            Path::new(&Pattern::escape(&folder.to_string_lossy())).join(pattern).components().collect();
        Pattern::new(&pattern.to_string_lossy()).map(Self).map_err(|error| error.msg)
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.0.matches_path_with(path, AS_A_SHELL_DOES)
    }

    /// A file with several paths is listed once.
    pub fn list(&self) -> HashMap<Inode, Found> {
        let expand = |pattern: &str| glob::glob(pattern).into_iter().flatten().flatten();
        let matched: Vec<_> = expand(self.as_str()).filter(|path| self.matches(path)).collect();
        let names: HashSet<_> = matched.iter().map(PathBuf::as_path).collect();
        let matched = matched.iter().map(|path| {
            let name = names_before_rotation(path).filter(|name| names.contains(name)).last().unwrap_or(path);
            Location { name: name.into(), path: path.clone(), is_matched: true }
        });
        let rotated = expand(&format!("{}[.-][0-9]*", self.as_str())).filter_map(|path| {
            let name = names_before_rotation(&path).find(|name| self.matches(name))?.into();
            Some(Location { name, path, is_matched: false })
        });

        let mut found = HashMap::new();
        for location in matched.chain(rotated).filter(|location| !is_compressed(&location.path)) {
            if let Some(metadata) = fs::metadata(&location.path).ok().filter(Metadata::is_file) {
                found.entry(Inode::of(&metadata)).or_insert(Found { location, metadata });
            }
        }
        found
    }
}

/// What `path` may have been called before a number or date was added, such as `.1` or `-2027-01-02`.
pub fn names_before_rotation(path: &Path) -> impl Iterator<Item = &Path> {
    let path = path.to_str().unwrap_or_default();
    let shortest = path.trim_end_matches(|letter: char| letter.is_ascii_digit() || ".-_".contains(letter)).len();
    let starts_suffix = |at: &usize| matches!(path.as_bytes()[*at..], [b'.' | b'-', b'0'..=b'9', ..]);
    (shortest..path.len()).rev().filter(starts_suffix).map(|at| Path::new(&path[..at]))
}

fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| COMPRESSED.iter().any(|compressed| extension == *compressed))
}

/// Looks beside a file for what became of it under any name. Each folder is listed once.
#[derive(Default)]
pub struct Neighbours(HashMap<PathBuf, HashMap<Inode, (PathBuf, Metadata)>>);

impl Neighbours {
    pub fn of(&mut self, path: &Path) -> &HashMap<Inode, (PathBuf, Metadata)> {
        self.0.entry(path.parent().unwrap_or(path).into()).or_insert_with_key(|folder| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let files =
                entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok().filter(Metadata::is_file)?)));
            files.map(|file| (Inode::of(&file.1), file)).collect()
        })
    }
}
