//! One open file, which only ever gains whole lines.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};

use crate::file_io::{Inode, end_of_whole_lines};
use crate::line_writer::{Lines, write_all};

/// An extended attribute that is set while a gateway has the file open. Found later, it shows that
/// a last line without its line break comes from a crash, and is not somebody's text.
const OPEN_MARK: &str = "user.pipe.open";

pub struct Appender {
    file: File,
    path: PathBuf,
    inode: Inode,
    length: u64,
    /// Not a device or a pipe, which can be neither synced nor cut.
    is_regular: bool,
    is_synced: bool,
}

impl Appender {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let new_folders = path.ancestors().skip(1).take_while(|folder| !folder.exists()).count();
        if let Some(folder) = path.parent().filter(|_| new_folders > 0) {
            fs::create_dir_all(folder)?;
        }
        let file = File::options().append(true).create(true).open(&path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            if metadata.len() == 0 {
                sync_folders(path.ancestors().skip(1).take(new_folders + 1))?;
            }
            // Writers hold a shared lock, so that none mends a line which another is still writing.
            if !matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) {
                mend_last_line(&file, &path)?;
            }
            // Some file systems have no locks or attributes. A torn line there is ended, and not removed.
            if file.lock_shared().is_ok() {
                let _ = fsetxattr(&file, OPEN_MARK, b"1", XattrFlags::empty());
            }
        }
        let (inode, length) = (Inode::of(&metadata), file.metadata()?.len());
        Ok(Self { file, path, inode, length, is_regular: metadata.is_file(), is_synced: true })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn is_regular(&self) -> bool {
        self.is_regular
    }

    pub fn is_synced(&self) -> bool {
        self.is_synced
    }

    /// Takes note of what others did to the file; `false` when its path no longer leads to it.
    pub fn refresh(&mut self) -> bool {
        let metadata = fs::metadata(&self.path).ok().filter(|metadata| Inode::of(metadata) == self.inode);
        metadata.map(|metadata| self.length = metadata.len()).is_some()
    }

    /// Writes the messages `*count..end`, and moves `count` past those that got in whole.
    pub fn append(&mut self, lines: &Lines, count: &mut usize, end: usize) -> io::Result<()> {
        let start = lines.length_of(*count);
        let text = &lines.text[start..lines.length_of(end)];
        self.is_synced = false;
        let written = write_all(&self.file, text);
        let length = written.as_ref().map_or_else(|cut| cut.length, |()| text.len());
        *count = lines.count_within(start + length);
        let whole = lines.length_of(*count) - start;
        self.length += whole as u64;
        if whole < length && self.is_regular {
            self.take_back((length - whole) as u64)?;
        }
        written.map_err(|cut| cut.error)
    }

    /// Cuts off the end of the last write, unless somebody else has appended since.
    fn take_back(&mut self, length: u64) -> io::Result<()> {
        let end = self.file.stream_position()?;
        if self.file.metadata()?.len() == end { self.file.set_len(end.saturating_sub(length)) } else { Ok(()) }
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if self.is_regular && !self.is_synced {
            self.file.sync_data()?;
        }
        self.is_synced = true;
        Ok(())
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        if self.is_regular && self.is_synced && self.file.try_lock().is_ok() {
            let _ = fremovexattr(&self.file, OPEN_MARK);
        }
    }
}

/// A torn line was never acknowledged, so it is cut off. Somebody else's unfinished line is ended.
fn mend_last_line(mut file: &File, path: &Path) -> io::Result<()> {
    let length = file.metadata()?.len();
    let whole = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => length,
        readable => end_of_whole_lines(&readable?, length)?,
    };
    if whole == length {
        Ok(())
    } else if fgetxattr(file, OPEN_MARK, &mut [0; 8]).is_ok() {
        file.set_len(whole)
    } else {
        file.write_all(b"\n")
    }
}

/// Makes new names last through a power cut. A folder that may be written but not read is passed over.
fn sync_folders<'a>(folders: impl Iterator<Item = &'a Path>) -> io::Result<()> {
    folders.filter_map(|folder| File::open(folder).ok()).try_for_each(|folder| match folder.sync_all() {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    })
}
