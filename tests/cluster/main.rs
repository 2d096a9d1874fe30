//! The built binary against real etcd, kube-apiserver and kube-controller-manager.

mod annotation;
mod chart;
mod commands;
mod doctor;
mod fight;
mod install;
mod kinds;
mod kubelet;
mod locks;
mod monitoring;
mod packaging;
mod render;
mod replicas;
mod reporting;
mod reviews;
mod rows;
mod scan;
mod scenarios;
mod soak;
mod stage;

const BINARY: &str = env!("CARGO_BIN_EXE_loopguard");
const ANNOTATION: &str = "loopguard.dev/loop";
