//! Files, directories and standard input as plain UTF-8, whatever they were saved as.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;

use crate::scan::error::Error;

pub struct Source(PathBuf);

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

/// `path`, or every file below it.
pub fn sources(path: &Path) -> Result<Vec<Source>, Error> {
    let failed = |cause| Error::Read { name: name(path), cause };
    if is_stdin(path) || !fs::metadata(path).map_err(failed)?.is_dir() {
        return Ok(vec![Source(path.into())]);
    }
    let mut all = Vec::new();
    for entry in fs::read_dir(path).map_err(failed)? {
        let (kind, path) =
            entry.and_then(|entry| Ok((entry.file_type()?, entry.path()))).map_err(failed)?;
        // A link to a directory may lead in a circle, and a pipe may never end.
        if kind.is_dir() || path.is_file() {
            all.extend(sources(&path)?);
        }
    }
    all.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(all)
}

impl Source {
    pub fn name(&self) -> String {
        name(&self.0)
    }

    /// `None` for a pipe.
    pub fn size(&self) -> Option<u64> {
        fs::metadata(&self.0).ok().filter(fs::Metadata::is_file).map(|file| file.len())
    }

    pub fn open(&self, progress: &ProgressBar) -> Result<Box<dyn Read + Send>, Error> {
        let open = || {
            let raw: Box<dyn Read + Send> = if is_stdin(&self.0) {
                Box::new(io::stdin())
            } else {
                Box::new(File::open(&self.0)?)
            };
            decoded(Box::new(progress.wrap_read(raw)))
        };
        open().map_err(|cause| Error::Read { name: self.name(), cause })
    }
}

/// Takes off gzip, twice where a download has added its own, and then decodes UTF-16.
pub fn decoded<'a>(input: Box<dyn Read + Send + 'a>) -> io::Result<Box<dyn Read + Send + 'a>> {
    let bytes = gunzipped(gunzipped(input)?)?;
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

fn gunzipped<'a>(input: Box<dyn Read + Send + 'a>) -> io::Result<Box<dyn Read + Send + 'a>> {
    let mut input = BufReader::new(input);
    if input.fill_buf()?.starts_with(b"\x1f") {
        return Ok(Box::new(MultiGzDecoder::new(input)));
    }
    Ok(Box::new(input))
}
