//! The pinned programs, as `tool.sh` and `venv.sh` find or fetch them.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    process::Command,
    sync::{Mutex, PoisonError},
};

/// The top of the source tree.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The script that holds the pinned versions.
pub const TOOL_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tool.sh");

/// The path of a pinned program: `"helm"`, or in another version, `"kube-apiserver=1.23.6"`.
pub fn tool(name: &str) -> PathBuf {
    static FOUND: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut found = FOUND.lock().unwrap_or_else(PoisonError::into_inner);
    let path = found.entry(name.to_owned()).or_insert_with(|| {
        let path = crate::stdout(Command::new(TOOL_SCRIPT).arg(name));
        path.trim_end().into()
    });
    path.clone()
}

/// The path of a program that `python/{pins}.txt` installs.
pub fn from_pypi(pins: &str, program: &str) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/venv.sh");
    PathBuf::from(crate::stdout(Command::new(script).arg(pins)).trim_end()).join(program)
}
