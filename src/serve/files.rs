//! The files that `serve` is given. A bad one stops it from starting. Later, a bad one leaves the
//! last good one in force.

use std::path::{Path, PathBuf};

use loopguard_core::policy::{self, Checked, Mode, Policy, Truncation};
use tracing::{error, info, warn};

use super::{
    config::Config,
    reload::{self, FileContent, WatchedFiles},
    shared::Shared,
    tls::{self, Clients, KeyPair, Tls},
};
use crate::k8s::canary::{PolicyLoad, PolicyVersion};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] reload::Error),
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error("{}: {cause}", path.display())]
    Policy { path: PathBuf, cause: policy::Error },
    #[error("{}: {cause}", path.display())]
    Truncation { path: PathBuf, cause: Truncation },
}

/// As logs and metrics name the files.
const POLICY: &str = "policy";
const CERTIFICATE: &str = "certificate";
const CLIENT_CA: &str = "client-ca";

/// How many of a policy's warnings are logged. `policy check` lists them all.
const LOGGED_WARNINGS: usize = 50;

pub struct Files {
    policy: Option<WatchedFiles<1>>,
    /// The text of the policy that is in force.
    in_force: Vec<u8>,
    key_pair: Option<WatchedFiles<2>>,
    client_ca: Option<WatchedFiles<1>>,
}

impl Files {
    pub fn open(config: &Config) -> Result<Self, Error> {
        let policy = config.policy.as_deref().map(WatchedFiles::open_optional).transpose()?;
        let key_pair = config.tls_cert.as_deref().zip(config.tls_key.as_deref());
        Ok(Self {
            in_force: policy.as_ref().map_or_else(Vec::new, |file| file.first()[0].bytes.clone()),
            policy,
            key_pair: key_pair.map(|(cert, key)| WatchedFiles::open([cert, key])).transpose()?,
            client_ca: config
                .client_ca
                .as_deref()
                .map(|ca| WatchedFiles::open([ca]))
                .transpose()?,
        })
    }

    /// The names of the files that were given.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        let names = [
            self.policy.as_ref().map(|_| POLICY),
            self.key_pair.as_ref().map(|_| CERTIFICATE),
            self.client_ca.as_ref().map(|_| CLIENT_CA),
        ];
        names.into_iter().flatten()
    }

    pub fn first_policy(&self, mode: Mode) -> Result<(Policy, PolicyVersion), Error> {
        match &self.policy {
            Some(file) => load_policy(&file.first()[0], mode),
            None => Ok((Policy::default(), PolicyVersion::of(b"", 0))),
        }
    }

    pub fn first_tls(&self) -> Result<Tls, Error> {
        let pair = match &self.key_pair {
            Some(files) => KeyPair::parse(files.first())?,
            None => KeyPair::self_signed()?,
        };
        let clients = match &self.client_ca {
            Some(file) => Clients::signed_by(&file.first()[0])?,
            None => Clients::anyone(),
        };
        Ok(Tls::new(pair, clients))
    }

    /// Puts whatever has changed in force. Blocks on the file system.
    pub fn reload(&mut self, shared: &Shared) {
        let Shared { replica, tls, .. } = shared;
        let reloaded = refresh(POLICY, &mut self.policy, shared, |[file]| {
            Truncation::check(&self.in_force, &file.bytes)
                .map_err(|cause| Error::Truncation { path: file.path.clone(), cause })?;
            let (policy, version) = load_policy(file, replica.mode)?;
            self.in_force.clone_from(&file.bytes);
            replica.set_policy(policy, version);
            Ok(())
        });
        if reloaded == Some(false) {
            replica.on_failed_reload();
        }
        refresh(CERTIFICATE, &mut self.key_pair, shared, |files| {
            Ok(KeyPair::parse(files).map(|pair| tls.write().set_pair(pair))?)
        });
        refresh(CLIENT_CA, &mut self.client_ca, shared, |[file]| {
            Ok(Clients::signed_by(file).map(|clients| tls.write().set_clients(clients))?)
        });
    }
}

/// Reads a policy file exactly as `serve` would.
pub fn read_policy(path: &Path) -> Result<Policy, Error> {
    Ok(check(&WatchedFiles::open([path])?.first()[0])?.policy)
}

fn check(file: &FileContent) -> Result<Checked, Error> {
    Checked::file(&file.bytes).map_err(|cause| Error::Policy { path: file.path.clone(), cause })
}

/// Reads the policy that is about to be in force, and logs its warnings.
///
/// An empty or cut file is a valid policy, but it may have lost the rules that limit `mode`.
fn load_policy(file: &FileContent, mode: Mode) -> Result<(Policy, PolicyVersion), Error> {
    let Checked { policy, warnings } = check(file)?;
    for warning in warnings.iter().take(LOGGED_WARNINGS) {
        warn!(warning = warning.to_string(), "the policy may not say what was meant");
    }
    let version = PolicyVersion::of(&file.bytes, warnings.len());
    if mode != Mode::Audit
        && let Err(cause) = Truncation::check_alone(&file.bytes)
    {
        error!(path = %file.path.display(), %cause, "only auditing until there is a policy");
        let audit = Checked::file(b"mode: audit").expect("a valid policy").policy;
        return Ok((audit, PolicyVersion { load: PolicyLoad::Missing, ..version }));
    }
    Ok((policy, version))
}

/// Whether a change could be put in force, or `None` if there was none.
fn refresh<const N: usize>(
    file: &'static str,
    watched: &mut Option<WatchedFiles<N>>,
    shared: &Shared,
    apply: impl FnOnce(&[FileContent; N]) -> Result<(), Error>,
) -> Option<bool> {
    let change = watched.as_mut()?.poll()?;
    let result = change.map_err(Error::from).and_then(|contents| apply(&contents));
    shared.counters.reloaded(file, result.is_ok());
    match &result {
        Ok(()) => info!(file, "reloaded"),
        Err(error) => {
            error!(file, error = error.to_string(), "reload failed, keeping the last good one")
        }
    }
    Some(result.is_ok())
}
