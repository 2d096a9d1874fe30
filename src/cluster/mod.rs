//! A cluster as the commands see it: its WriteLoops, its blocks and the health of its guard.

pub mod blocks;
pub mod health;
pub mod listing;
pub mod workloads;

use anyhow::{anyhow, bail};
use kube::{Api, Client, ResourceExt, api::ListParams, core::DeserializeGuard};
use loopguard_core::{detect::is_short_for, text::listed};

use crate::{
    clock,
    k8s::errors,
    store::{PAUSED, WriteLoop, resource::Decision},
};

/// A client, and the flags with which loopguard and kubectl reach the same cluster.
pub struct Cluster(pub Client, pub Vec<String>);

impl Cluster {
    pub fn api(&self) -> Api<WriteLoop> {
        Api::all(self.0.clone())
    }

    /// The loops' rows, and the pause if one is in force.
    pub async fn rows(&self) -> anyhow::Result<(Vec<WriteLoop>, Option<Decision>)> {
        let list = Api::<DeserializeGuard<WriteLoop>>::all(self.0.clone())
            .list(&ListParams::default())
            .await;
        let rows = list.map_err(|error| failed(&error))?.into_iter().map(WriteLoop::from);
        let (pause, loops): (Vec<_>, _) = rows.partition(|row| row.name_any() == PAUSED);
        let now = clock::now();
        Ok((loops, pause.iter().find_map(|row| row.decisions(now).next())))
    }

    /// The row with this name, or the only one whose name starts so.
    pub async fn row(&self, name: &str) -> anyhow::Result<WriteLoop> {
        let name = name.rsplit('/').next().unwrap_or(name);
        let mut rows = self.rows().await?.0;
        let exact = rows.iter().any(|row| row.name_any() == name);
        rows.retain(|row| {
            !name.is_empty()
                && if exact {
                    row.name_any() == name
                } else {
                    row.name_any().starts_with(name) || is_short_for(name, &row.name_any())
                }
        });
        match rows.len() {
            1 => Ok(rows.remove(0)),
            0 => bail!("no loop is named `{name}`: `loopguard status` lists them"),
            _ => {
                bail!("`{name}` is the start of {}", listed(rows.iter().map(ResourceExt::name_any)))
            }
        }
    }
}

/// Says what of `row` this release cannot read, if anything.
pub fn unreadable(row: &WriteLoop) -> Option<String> {
    let (name, path) = (row.name_any(), row.fault()?);
    Some(format!(
        "{name} has a value in {path} that this release cannot read: \
         see `kubectl get writeloop {name} -o yaml`"
    ))
}

pub fn failed(error: &kube::Error) -> anyhow::Error {
    anyhow!(errors::explain(error))
}
