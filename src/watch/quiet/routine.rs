//! Writes that go on in a sound cluster, or that only follow another write. The policy has no need
//! to exempt them, since the guard does not take them for a loop.

use crate::write::{Change, Effect, Object, Path, Section, Write, split};

const AUTOSCALER_HEARTBEAT: &str = "cluster-autoscaler.kubernetes.io/last-updated";
const REVISION: &str = "deployment.kubernetes.io/revision";

/// The field managers of Kubernetes' own controllers.
pub const KUBERNETES: [&str; 3] = ["kube-controller-manager", "kube-apiserver", "k3s"];

pub fn is_routine(write: &Write<'_>, stored: &Object<'_>) -> bool {
    let is_made_by = |kind: &str| {
        write.outlines().any(|object| object.origins().iter().any(|origin| origin.kind == kind))
    };
    match split(write.object.resource) {
        // The Deployment controller only numbers what others do to the template.
        ("deployments", "apps") => {
            let raises_revision = |change: &Change<'_>| {
                change.path().key == REVISION && change.effect == Effect::Rises
            };
            !write.changes.is_empty() && write.changes.iter().all(raises_revision)
        }
        ("endpoints", "") | ("endpointslices", "discovery.k8s.io") => {
            match write.writer.manager() {
                Some(manager) => KUBERNETES.contains(&manager),
                None => stored.managers().any(|manager| KUBERNETES.contains(&&*manager)),
            }
        }
        // Whoever keeps making Jobs shows by those.
        ("jobs", "batch") => is_made_by("CronJob"),
        ("pods", "") => is_made_by("Job"),
        // kopf's lock.
        ("kopfpeerings" | "clusterkopfpeerings", _) => true,
        ("configmaps", "") => {
            let is_heartbeat = |path: Path<'_>| path.key == AUTOSCALER_HEARTBEAT;
            write.outlines().any(|object| object.has_field(Section::Annotations, &is_heartbeat))
        }
        _ => false,
    }
}
