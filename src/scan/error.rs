//! Why a scan gives no report.

use super::seen::Skipped;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {name}: {cause}")]
    Read { name: String, cause: std::io::Error },
    #[error(
        "{name} holds no Kubernetes audit event: expected the API server's events, each one whole, \
         as JSON, CSV or YAML, bare or as a platform or a log shipper wraps them, plain or gzipped. \
         {}",
        if skipped.total() > 0 { format!("It has {skipped}") } else { "It is empty".into() }
    )]
    NoEvents { name: String, skipped: Skipped },
    #[error("cannot sort the log in the temporary directory (set TMPDIR to another): {0}")]
    Spill(#[from] std::io::Error),
    #[error(
        "the log is past the limit of {0}: scan a shorter span of time, or \
         narrow it with --resource or -n"
    )]
    TooLarge(String),
}
