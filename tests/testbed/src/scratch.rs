//! A temporary directory.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use crate::process::Reaper;

/// A directory that is removed on drop, or when this process dies.
pub struct Scratch {
    dir: TempDir,
    _reaper: Reaper,
}

impl Default for Scratch {
    fn default() -> Self {
        let dir = TempDir::with_prefix("loopguard-").expect("make a temporary directory");
        // The pause lets the processes that write here be killed first.
        let _reaper = Reaper::new("sleep 1; rm -rf \"$1\"", dir.path());
        Self { dir, _reaper }
    }
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Writes a file, and the directories above it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).expect("make a directory");
        fs::write(&path, content).expect("write a file");
        path
    }

    /// Creates or updates the directory `volume` the way a kubelet does: the files are symlinks
    /// through `..data`, which is swapped in one rename.
    pub fn mount(&self, volume: &str, files: &[(&str, &str)]) -> PathBuf {
        let root = self.join(volume);
        let generation = format!("..{:016x}", fastrand::u64(..));
        fs::create_dir_all(root.join(&generation)).expect("make the volume");
        for (name, content) in files {
            self.write(&format!("{volume}/{generation}/{name}"), content);
            if !root.join(name).is_symlink() {
                symlink(format!("..data/{name}"), root.join(name)).expect("link a file");
            }
        }
        let previous = fs::read_link(root.join("..data"));
        symlink(&generation, root.join("..data_tmp")).expect("link the new files");
        fs::rename(root.join("..data_tmp"), root.join("..data")).expect("swap the link");
        if let Ok(previous) = previous {
            fs::remove_dir_all(root.join(previous)).expect("remove the old files");
        }
        root
    }
}
