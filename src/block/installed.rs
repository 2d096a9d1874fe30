//! The blocks that a cluster has.

use std::{
    io::{BufRead, BufReader},
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::ListParams;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::{
    model::{EXPIRES_AT, LABEL, MADE_BY, REASON, REFUSES},
    objects::list,
};
use crate::{
    k8s::api::{Api, Fault, Form, within},
    text::{clipped, counted, span},
    time::Time,
};

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

/// The list only adds to what a command is for, so it gets little of the reader's time.
const TIMEOUT: Duration = Duration::from_secs(5);

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InstalledBlock {
    pub name: String,
    pub refuses: String,
    pub made_by: String,
    pub reason: String,
    /// When its policy was created.
    pub since: Time,
    pub expires: Option<Time>,
    /// As one API server has counted them since it started, if its metrics can be read.
    pub rejections: Option<u64>,
}

impl InstalledBlock {
    /// The oldest first.
    pub async fn all(api: &Api) -> Result<Vec<Self>, Fault> {
        let ours = ListParams::default().labels(LABEL);
        let lists =
            futures::future::try_join(list(api, POLICIES, &ours), list(api, BINDINGS, &ours));
        let (mut policies, bindings) = match within(TIMEOUT, lists).await {
            // The cluster is too old to have any.
            Err(Fault::Absent) => return Ok(Vec::new()),
            result => result?,
        };
        policies.retain(|policy| bindings.iter().any(|binding| binding.name == policy.name));
        let mut blocks = Vec::from_iter(policies.into_iter().map(Self::of_policy));
        blocks.sort_by_key(|block| block.since);
        if !blocks.is_empty()
            && let Ok(page) = within(TIMEOUT, api.text("/metrics")).await
        {
            let lines = BufReader::new(page).lines().map_while(Result::ok);
            let checks = lines.filter(|line| line.contains("admission_policy_check_total{"));
            let checks = Vec::from_iter(checks);
            for block in &mut blocks {
                block.rejections = Some(rejections(&checks, &block.name));
            }
        }
        Ok(blocks)
    }

    pub(super) async fn exists(api: &Api, name: &str) -> bool {
        api.json::<serde_json::Value>(&format!("{POLICIES}/{name}"), Form::Metadata).await.is_ok()
    }

    fn of_policy(policy: ObjectMeta) -> Self {
        let mut annotations = policy.annotations.unwrap_or_default();
        let created = policy.creation_timestamp.and_then(|time| Time::parse(&time.0.to_string()));
        Self {
            name: policy.name.unwrap_or_default(),
            refuses: annotations.remove(REFUSES).unwrap_or_default(),
            made_by: annotations.remove(MADE_BY).unwrap_or_default(),
            reason: annotations.remove(REASON).unwrap_or_default(),
            since: created.unwrap_or_default(),
            expires: annotations.get(EXPIRES_AT).and_then(|text| Time::parse(text)),
            rejections: None,
        }
    }

    pub fn describe(&self, now: Time) -> String {
        let Self { name, made_by, reason, .. } = self;
        let age = span(now.since(self.since));
        let refuses = clipped(&self.refuses, 400);
        let mut text = format!("{name}, {age} old: {refuses}. Made by {made_by}: {reason}. ");
        if let Some(count) = self.rejections {
            text += &format!("This API server has rejected {} under it. ", counted(count, "write"));
        }
        text + &match self.expires {
            None => "It does not expire".into(),
            Some(time) if time > now => format!("It expires in {}", span(time.since(now))),
            Some(time) => format!("It expired at {time}, but can still reject removals and /scale"),
        }
    }
}

/// Adds up lines such as `…_check_total{enforcement_action="deny",policy="NAME"} 7`.
fn rejections(checks: &[String], policy: &str) -> u64 {
    let label = format!("policy=\"{policy}\"");
    let denials = checks
        .iter()
        .filter(|line| line.contains(&label) && line.contains(r#"enforcement_action="deny""#));
    denials.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum::<f64>() as u64
}
