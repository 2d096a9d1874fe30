//! Notices when files change.
//!
//! It compares contents. A kubelet swaps a symlink two levels above the file, which neither an
//! inotify watch on the file nor its modification time shows reliably.

use std::{
    fs::{DirEntry, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

/// Several times what a ConfigMap or Secret can hold. It stops a wrong path from filling memory.
const MAX_FILE_MIB: u64 = 4;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: String,
}

/// A file as it was at one moment. It may hold a private key, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct FileContent {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

type ReadResult<const N: usize> = Result<[FileContent; N], Error>;

/// Files that only make sense together, such as a certificate and its key.
pub struct WatchedFiles<const N: usize> {
    /// A pipe, as in `--policy <(...)`, has nothing to give a second time.
    rereadable: bool,
    first: [FileContent; N],
    reported: ReadResult<N>,
    latest: ReadResult<N>,
}

impl<const N: usize> WatchedFiles<N> {
    pub fn open(paths: [&Path; N]) -> Result<Self, Error> {
        let first =
            read_all(paths.map(|path| FileContent { path: path.into(), bytes: Vec::new() }))?;
        Ok(Self {
            rereadable: paths.iter().all(|path| path.is_file()),
            reported: Ok(first.clone()),
            latest: Ok(first.clone()),
            first,
        })
    }

    /// What the files held when they were opened.
    pub fn first(&self) -> &[FileContent; N] {
        &self.first
    }

    /// Reports each change once, when two polls in a row agree on it.
    ///
    /// A file that is being written may be valid before it is whole.
    pub fn poll(&mut self) -> Option<ReadResult<N>> {
        if !self.rereadable {
            return None;
        }
        let before = std::mem::replace(&mut self.latest, read_all(self.first.clone()));
        (self.latest == before && self.latest != self.reported).then(|| {
            self.reported = before;
            self.latest.clone()
        })
    }
}

impl WatchedFiles<1> {
    /// Takes a file for empty while its whole folder is, as the volume of an optional ConfigMap
    /// is until someone creates that. Beside any other file, its name is probably misspelt.
    pub fn open_optional(path: &Path) -> Result<Self, Error> {
        Self::open([path]).or_else(|error| {
            let folder = path.parent().and_then(|folder| folder.read_dir().ok());
            let is_the_kubelets = |entry: io::Result<DirEntry>| {
                entry.is_ok_and(|entry| entry.file_name().as_encoded_bytes().starts_with(b".."))
            };
            if !folder.is_some_and(|mut entries| entries.all(is_the_kubelets)) {
                return Err(error);
            }
            let first = [FileContent { path: path.into(), bytes: Vec::new() }];
            Ok(Self { rereadable: true, first, reported: Err(error.clone()), latest: Err(error) })
        })
    }
}

fn read_all<const N: usize>(mut files: [FileContent; N]) -> ReadResult<N> {
    for FileContent { path, bytes } in &mut files {
        *bytes = File::open(&path)
            .and_then(read_within_limit)
            .map_err(|e| Error { path: path.clone(), cause: e.to_string() })?;
    }
    Ok(files)
}

pub fn read_within_limit(source: impl Read) -> io::Result<Vec<u8>> {
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {MAX_FILE_MIB} MiB")));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests;
