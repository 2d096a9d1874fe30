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

    /// The loops' WriteLoops, and the pause if one is in force.
    pub async fn write_loops(&self) -> anyhow::Result<(Vec<WriteLoop>, Option<Decision>)> {
        let list = Api::<DeserializeGuard<WriteLoop>>::all(self.0.clone())
            .list(&ListParams::default())
            .await;
        let write_loops = list.map_err(|error| failed(&error))?.into_iter().map(WriteLoop::from);
        let (pause, loops): (Vec<_>, _) =
            write_loops.partition(|write_loop| write_loop.name_any() == PAUSED);
        let now = clock::now();
        Ok((loops, pause.iter().find_map(|write_loop| write_loop.decisions(now).next())))
    }

    /// The WriteLoop with this name, or the only one whose name starts so.
    pub async fn write_loop(&self, name: &str) -> anyhow::Result<WriteLoop> {
        let name = name.rsplit('/').next().unwrap_or(name);
        let mut write_loops = self.write_loops().await?.0;
        let exact = write_loops.iter().any(|write_loop| write_loop.name_any() == name);
        write_loops.retain(|write_loop| {
            !name.is_empty()
                && if exact {
                    write_loop.name_any() == name
                } else {
                    write_loop.name_any().starts_with(name)
                        || is_short_for(name, &write_loop.name_any())
                }
        });
        match write_loops.len() {
            1 => Ok(write_loops.remove(0)),
            0 => bail!("no loop is named `{name}`: `loopguard status` lists them"),
            _ => {
                bail!(
                    "`{name}` is the start of {}",
                    listed(write_loops.iter().map(ResourceExt::name_any))
                )
            }
        }
    }
}

/// Says what of `row` this release cannot read, if anything.
pub fn unreadable(write_loop: &WriteLoop) -> Option<String> {
    let (name, path) = (write_loop.name_any(), write_loop.fault()?);
    Some(format!(
        "{name} has a value in {path} that this release cannot read: \
         see `kubectl get writeloop {name} -o yaml`"
    ))
}

pub fn failed(error: &kube::Error) -> anyhow::Error {
    anyhow!(errors::explain(error))
}
