//! A cluster as the commands see it: its WriteLoops, its blocks and the health of its guard.

pub mod blocks;
pub mod health;
pub mod listing;
pub mod workloads;

use anyhow::{anyhow, bail};
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::{Api, Client, ResourceExt, api::ListParams, core::DeserializeGuard};
use loopguard_core::{detect::is_short_for, finding::trial::Inventory, policy::Mode, text::listed};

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

    /// What a policy is tried on.
    pub async fn inventory(&self) -> anyhow::Result<Inventory> {
        let all = ListParams::default();
        let namespaces = Api::<Namespace>::all(self.0.clone());
        let accounts = Api::<ServiceAccount>::all(self.0.clone());
        let (namespaces, accounts) =
            futures::try_join!(namespaces.list_metadata(&all), accounts.list_metadata(&all))
                .map_err(|error| failed(&error))?;
        // A cluster with no guard has no WriteLoops.
        let registered = health::registered(self).await?;
        let rows = if registered.is_empty() { Vec::new() } else { self.rows().await?.0 };
        let replies =
            health::try_a_write(self, &health::sent(&registered), self.0.default_namespace()).await;
        let ceiling = replies.ok().and_then(|replies| replies.first()?.get("mode").parse().ok());
        Ok(Inventory {
            namespaces: namespaces
                .iter()
                .map(|it| (it.name_any(), it.labels().clone().into()))
                .collect(),
            accounts: accounts
                .iter()
                .map(|it| {
                    format!(
                        "system:serviceaccount:{}:{}",
                        it.namespace().unwrap_or_default(),
                        it.name_any()
                    )
                })
                .collect(),
            loops: rows.iter().filter_map(|row| row.finding(clock::now())).collect(),
            ceiling: ceiling.unwrap_or(Mode::Enforce),
        })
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
