use std::fs;

use tempfile::NamedTempFile;

use super::*;

fn watch(text: &str) -> (NamedTempFile, WatchedFiles<1>) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let watched = WatchedFiles::open([file.path()]).unwrap();
    (file, watched)
}

/// Everything that five polls report.
fn changes(watched: &mut WatchedFiles<1>) -> Vec<Result<Vec<u8>, Error>> {
    (0..5).filter_map(|_| watched.poll()).map(|read| read.map(|[file]| file.bytes)).collect()
}

#[test]
fn a_change_is_reported_once() {
    let (file, mut watched) = watch("old");
    assert_eq!(changes(&mut watched), []);
    fs::write(&file, "new").unwrap();
    assert_eq!(changes(&mut watched), [Ok(b"new".to_vec())]);
}

#[test]
fn a_file_caught_in_the_middle_of_a_save_is_not_reported() {
    let (file, mut watched) = watch("old");
    fs::write(&file, "").unwrap();
    assert!(watched.poll().is_none());
    fs::write(&file, "new").unwrap();
    assert_eq!(changes(&mut watched), [Ok(b"new".to_vec())]);
}

#[test]
fn a_missing_file_is_reported_once_and_so_is_its_return() {
    let (file, mut watched) = watch("old");
    fs::remove_file(&file).unwrap();
    assert!(matches!(&changes(&mut watched)[..], [Err(error)] if error.path == file.path()));
    fs::write(&file, "old").unwrap();
    assert_eq!(changes(&mut watched), [Ok(b"old".to_vec())]);
}

#[test]
fn a_pipe_is_read_only_once() {
    use std::{io::Write, os::fd::AsRawFd};
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(b"piped").unwrap();
    drop(writer);
    let path = PathBuf::from(format!("/dev/fd/{}", reader.as_raw_fd()));
    let mut watched = WatchedFiles::open([&path]).unwrap();
    assert_eq!(watched.first()[0].bytes, b"piped");
    assert_eq!(changes(&mut watched), []);
}

#[test]
fn an_endless_file_is_an_error_that_names_the_limit() {
    let error = WatchedFiles::open([Path::new("/dev/zero")]).err().unwrap();
    assert_eq!(error.to_string(), "cannot read /dev/zero: it is larger than the limit of 4 MiB");
}

#[test]
fn a_file_may_be_yet_to_come_only_in_an_empty_volume() {
    let volume = tempfile::tempdir().unwrap();
    let path = volume.path().join("policy.yaml");
    fs::create_dir(volume.path().join("..data")).unwrap();
    let mut watched = WatchedFiles::open_optional(&path).unwrap();
    assert_eq!(changes(&mut watched), []);
    fs::write(&path, "new").unwrap();
    assert_eq!(changes(&mut watched), [Ok(b"new".to_vec())]);
    for misspelt in ["policy.yml", "none/policy.yaml"] {
        assert!(WatchedFiles::open_optional(&volume.path().join(misspelt)).is_err());
    }
}
