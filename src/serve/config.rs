//! The flags of `loopguard serve`.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroU16,
    path::PathBuf,
    time::Duration,
};

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use loopguard_core::policy::Mode;
use rustls::pki_types::DnsName;
use tracing::level_filters::LevelFilter;

use super::{lease::LeaseName, log};

#[derive(Debug, clap::Args)]
pub struct Config {
    /// The most that the webhook may do. The policy can only choose a milder mode
    #[arg(long, env = "LOOPGUARD_MODE", default_value = "audit", ignore_case = true)]
    #[arg(value_parser = mode_parser())]
    pub(super) mode: Mode,
    /// The policy file, reloaded when it changes
    #[arg(long, env = "LOOPGUARD_POLICY", value_name = "FILE")]
    pub(super) policy: Option<PathBuf>,
    /// Where to serve the webhooks, over TLS
    #[arg(
        long,
        env = "LOOPGUARD_LISTEN",
        value_name = "ADDR",
        default_value = "127.0.0.1:8443",
        value_parser = address,
    )]
    pub(super) listen: SocketAddr,
    /// Accept reviews only at the paths that the webhook configurations of this name have, and
    /// give a secret path to a webhook that has none [default: accept /mutate and /validate]
    #[arg(long, env = "LOOPGUARD_WEBHOOK_CONFIGURATION", value_name = "NAME")]
    pub(super) webhook_configuration: Option<String>,
    /// Where other replicas reach this one's --listen port [default: --listen, if that is one
    /// address]
    #[arg(long, env = "LOOPGUARD_ADVERTISE", value_name = "HOST:PORT", value_parser = host_and_port)]
    pub(super) advertise: Option<String>,
    /// The Lease that says which replica is the leader [default: loopguard, in the pod's namespace
    /// or else in loopguard]
    #[arg(long, env = "LOOPGUARD_LEASE", value_name = "NAMESPACE/NAME")]
    pub(super) lease: Option<LeaseName>,
    /// Where to serve probes, /metrics, /loops and /top
    #[arg(
        long,
        env = "LOOPGUARD_ADMIN_LISTEN",
        value_name = "ADDR",
        default_value = "127.0.0.1:8080",
        value_parser = address,
    )]
    pub(super) admin_listen: SocketAddr,
    /// Name each loop's object and field in /metrics, and so in alerts. Set it only if tenants
    /// cannot reach the admin port
    #[arg(long, env = "LOOPGUARD_METRICS_NAME_OBJECTS")]
    pub(super) metrics_name_objects: bool,
    /// The certificate chain in PEM, reloaded when it changes [default: a self-signed one]
    #[arg(long, env = "LOOPGUARD_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub(super) tls_cert: Option<PathBuf>,
    /// The certificate's private key in PEM
    #[arg(long, env = "LOOPGUARD_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub(super) tls_key: Option<PathBuf>,
    /// Accept only callers with a client certificate from this CA
    #[arg(long, env = "LOOPGUARD_CLIENT_CA", value_name = "FILE")]
    pub(super) client_ca: Option<PathBuf>,
    /// This replica's name, in the Lease and in reports [default: the host's name]
    #[arg(long, env = "LOOPGUARD_REPLICA", value_name = "NAME")]
    pub(super) replica: Option<String>,
    /// How long to keep serving after SIGTERM, while the API server learns that this replica is
    /// going
    #[arg(
        long,
        env = "LOOPGUARD_SHUTDOWN_DELAY",
        value_name = "DURATION",
        default_value = "5s",
        value_parser = humantime::parse_duration,
    )]
    pub(super) shutdown_delay: Duration,
    /// The form of the log, which goes to standard error
    #[arg(long, env = "LOOPGUARD_LOG_FORMAT", default_value = "text", ignore_case = true)]
    pub(super) log_format: log::LogFormat,
    /// error, warn, info, debug or trace
    #[arg(long, env = "LOOPGUARD_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub(super) log_level: LevelFilter,
}

impl Config {
    /// Where other replicas reach this one, which listens on `bound`.
    pub(super) fn advertised(&self, bound: SocketAddr) -> Option<String> {
        match &self.advertise {
            None if !bound.ip().is_unspecified() => Some(bound.to_string()),
            given => given.clone(),
        }
    }
}

/// Also reads Go's `:8443` and `localhost:8443`.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let full = match text.rsplit_once(':') {
        Some(("", port)) => format!("[::]:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    full.parse().map_err(|_| "expected an IP address and a port, such as 127.0.0.1:8443 or :8443")
}

/// Brackets are optional around any IP address, since a manifest cannot know a pod's IP family.
fn host_and_port(text: &str) -> Result<String, &'static str> {
    const EXPECTED: &str = "expected a host and a port, such as 10.0.0.7:8443";
    let (host, port) = text.rsplit_once(':').ok_or(EXPECTED)?;
    let port: NonZeroU16 = port.parse().map_err(|_| EXPECTED)?;
    let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    match bare.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() => Err("expected one address that other replicas can reach"),
        Ok(ip) => Ok(SocketAddr::new(ip, port.get()).to_string()),
        Err(_) if DnsName::try_from(host).is_ok() => Ok(format!("{host}:{port}")),
        Err(_) => Err(EXPECTED),
    }
}

fn mode_parser() -> impl TypedValueParser<Value = Mode> {
    let values = Mode::ALL.map(|mode| {
        PossibleValue::new(mode.name()).help(match mode {
            Mode::Audit => "Report loops, and what enforce would reject",
            Mode::Annotate => "Also annotate the objects that are in a loop",
            Mode::Enforce => "Also slow fights down, and reject the rivals of a named keeper",
        })
    });
    PossibleValuesParser::new(values).try_map(|name| name.parse::<Mode>())
}

#[test]
fn an_advertised_address_is_one_host_of_either_family_and_a_port() {
    for (text, address) in [
        ("10.0.0.7:8443", "10.0.0.7:8443"),
        ("[10.0.0.7]:8443", "10.0.0.7:8443"),
        ("[fd00::7]:8443", "[fd00::7]:8443"),
        ("fd00::7:8443", "[fd00::7]:8443"),
        ("guard-0.guard:443", "guard-0.guard:443"),
    ] {
        assert_eq!(host_and_port(text).as_deref(), Ok(address));
    }
    for text in ["10.0.0.7", ":8443", "[]:8443", "[::]:8443", "a:0", "[$(POD_IP)]:8443", "a@b:1"] {
        assert!(host_and_port(text).is_err(), "{text}");
    }
}
