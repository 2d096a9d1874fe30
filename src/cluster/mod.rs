//! A cluster as the commands see it: its WriteLoops, its blocks and the health of its guard.

pub mod health;
pub mod listing;
pub mod workloads;

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;
use kube::{Api, Client, Resource, ResourceExt, api::ListParams, core::DeserializeGuard};
use loopguard_core::{detect::is_short_for, text::listed};

use crate::{
    clock,
    k8s::errors,
    store::{WriteLoop, resource::Decision},
};

pub struct Cluster {
    pub client: Client,
    /// The flags with which loopguard and kubectl reach the same cluster.
    pub flags: Vec<String>,
}

impl Cluster {
    pub fn api<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// The loops' WriteLoops, and the pause if one is in force.
    pub async fn write_loops(&self) -> Result<(Vec<WriteLoop>, Option<Decision>)> {
        let list = self.api::<DeserializeGuard<WriteLoop>>().list(&ListParams::default()).await;
        let all = list.map_err(|error| failed(&error))?.into_iter().map(WriteLoop::from);
        let (pause, loops): (Vec<_>, _) = all.partition(WriteLoop::is_the_pause);
        let now = clock::now();
        Ok((loops, pause.iter().find_map(|write_loop| write_loop.decisions(now).next())))
    }

    /// The WriteLoop with this name, or the only one whose name starts so.
    pub async fn write_loop(&self, name: &str) -> Result<WriteLoop> {
        let name = name.rsplit('/').next().unwrap_or(name);
        let mut all = self.write_loops().await?.0;
        let is_meant = |full: &str| full.starts_with(name) || is_short_for(name, full);
        all.retain(|stored| !name.is_empty() && is_meant(&stored.name_any()));
        let names = all.iter().map(ResourceExt::name_any).collect_vec();
        match names.iter().position(|full| full == name || names.len() == 1) {
            Some(at) => Ok(all.remove(at)),
            None if all.is_empty() => {
                bail!("no loop is named `{name}`: `loopguard status` lists them")
            }
            None => bail!("`{name}` is the start of {}", listed(names)),
        }
    }
}

/// Says what of a WriteLoop this release cannot read, if anything.
pub fn unreadable(write_loop: &WriteLoop) -> Option<String> {
    let name = write_loop.name_any();
    let path = write_loop.fault()?;
    Some(format!(
        "{name} has a value in {path} that this release cannot read: \
         see `kubectl get writeloop {name} -o yaml`"
    ))
}

pub fn failed(error: &kube::Error) -> anyhow::Error {
    anyhow!(errors::explain(error))
}
