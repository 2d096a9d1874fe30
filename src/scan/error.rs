//! Why a scan gives no report.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {name}: {cause}")]
    Read { name: String, cause: std::io::Error },
    #[error(
        "{0} holds no Kubernetes audit event: expected the API server's JSON lines or an \
         EventList, or a JSON export of them from EKS, GKE, AKS or OpenShift, plain or gzipped"
    )]
    NoEvents(String),
    #[error("cannot sort the log in the temporary directory (set TMPDIR to another): {0}")]
    Spill(#[from] std::io::Error),
    #[error("the log is past the limit of {0}: scan a shorter span of time")]
    TooLarge(String),
}
