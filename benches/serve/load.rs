//! A client that costs little: HTTP/1.1 on kept-alive connections, as an API server calls a
//! Service.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use testbed::Review;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::subject::Subject;

/// Stands for the digits that differ from one review to the next.
pub const MARK: &str = "############";

/// The object whose uid ends in such digits.
pub const MARKED_OBJECT: u64 = 0xfff_ffff_ffff;

pub enum Until {
    Count(u64),
    Elapsed(Duration),
}

#[derive(Default)]
pub struct Run {
    /// Of the reviews that were judged, sorted.
    pub latencies: Vec<Duration>,
    pub shed: usize,
    elapsed: Duration,
    cpu: Duration,
}

impl Run {
    pub fn millis(&self, percentile: f64) -> f64 {
        let place = self.latencies.len() as f64 * percentile / 100.0;
        self.latencies[place as usize].as_secs_f64() * 1000.0
    }

    pub fn per_second(&self) -> f64 {
        self.latencies.len() as f64 / self.elapsed.as_secs_f64()
    }

    pub fn cpu_micros(&self) -> f64 {
        self.cpu.as_secs_f64() * 1e6 / self.latencies.len() as f64
    }

    pub fn absorb(&mut self, more: Self) {
        self.latencies.extend(more.latencies);
        self.latencies.sort();
        self.shed += more.shed;
        self.elapsed += more.elapsed;
        self.cpu += more.cpu;
    }
}

/// Sends review 0, 1, 2 and so on. `make` gets the body that its connection last sent.
pub async fn drive(
    subject: &Subject,
    connections: u64,
    until: Until,
    make: impl Fn(u64, &mut Vec<u8>),
) -> Run {
    let start = Instant::now();
    let cpu = subject.process.cpu();
    let goes_on = |n: &u64| match until {
        Until::Count(count) => *n < count,
        Until::Elapsed(span) => start.elapsed() < span,
    };
    let client = async |first: u64| {
        let mut stream = connect(subject).await;
        let mut body = Vec::new();
        let mut answers = Vec::new();
        for n in (first..).step_by(connections as usize).take_while(goes_on) {
            make(n, &mut body);
            let sent = Instant::now();
            let status = post(&mut stream, subject.path, &body).await.ok();
            assert!(matches!(status, None | Some(200 | 408 | 503)), "{status:?}");
            answers.push((status == Some(200)).then(|| sent.elapsed()));
            if status != Some(200) {
                stream = connect(subject).await;
            }
        }
        answers
    };
    let answers = futures::future::join_all((0..connections).map(client)).await.concat();
    let elapsed = start.elapsed();
    let cpu = subject.process.cpu() - cpu;
    let mut latencies: Vec<_> = answers.iter().copied().flatten().collect();
    latencies.sort();
    Run { shed: answers.len() - latencies.len(), latencies, elapsed, cpu }
}

/// Copies of `review`, each about another object and with other values.
pub fn distinct(review: &Review) -> impl Fn(u64, &mut Vec<u8>) + use<> {
    copies(&Review { object: MARKED_OBJECT, ..review.clone() }.json())
}

/// The same for any review of the [`MARKED_OBJECT`].
pub fn copies(review: &serde_json::Value) -> impl Fn(u64, &mut Vec<u8>) + use<> {
    let template = review.to_string().replace(&format!("{MARKED_OBJECT:012x}"), MARK);
    let places: Vec<_> = template.match_indices(MARK).map(|(at, _)| at).collect();
    move |n, body| {
        if body.is_empty() {
            body.extend(template.bytes());
        }
        let digits = format!("{n:012}");
        places.iter().for_each(|&at| body[at..at + MARK.len()].copy_from_slice(digits.as_bytes()));
    }
}

/// Plays `turns` over and over, on ever higher versions.
pub fn repeated(turns: impl IntoIterator<Item = Review>) -> impl Fn(u64, &mut Vec<u8>) {
    const VERSION: u64 = 999_999_999_999;
    let template = |turn| {
        let text = Review { version: VERSION, ..turn }.json().to_string();
        (
            text.match_indices(&VERSION.to_string()).map(|(at, _)| at).collect::<Vec<_>>(),
            text.into_bytes(),
        )
    };
    let templates: Vec<_> = turns.into_iter().map(template).collect();
    move |n, body| {
        let (places, text) = &templates[n as usize % templates.len()];
        body.clone_from(text);
        places
            .iter()
            .for_each(|&at| body[at..at + 12].copy_from_slice(format!("{n:012}").as_bytes()));
    }
}

/// An update that replaces one value of `size` bytes.
pub fn of_size(size: usize) -> Review {
    let text = || {
        std::iter::repeat_with(fastrand::alphanumeric).take(size - MARK.len()).collect::<String>()
            + MARK
    };
    let value = || serde_json::json!({"blob": text()});
    Review { old: value(), new: value(), ..Review::turn(0, 1) }
}

/// The same, with a file's line breaks and quotes, which JSON escapes.
pub fn of_lines(size: usize) -> Review {
    let line = |n| format!("  setting-{n:06}: \"{:016x}\"\n", fastrand::u64(..));
    let text = || (0..size / line(0).len()).map(line).collect::<String>() + MARK;
    let value = || serde_json::json!({"settings.yaml": text()});
    Review { old: value(), new: value(), ..Review::turn(0, 1) }
}

/// The 12.5 MB that an API server sends for a megabyte of `<`.
pub fn largest() -> Vec<u8> {
    let [old, new] = ["<", ">"].map(|text| serde_json::json!({"k": text.repeat(1_040_000)}));
    Review { old, new, ..Review::turn(0, 1) }
        .json()
        .to_string()
        .replace('<', r"\u003c")
        .replace('>', r"\u003e")
        .into()
}

type Stream = BufReader<TlsStream<TcpStream>>;

async fn connect(subject: &Subject) -> Stream {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(subject.authority.clone().into()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(crate::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let socket = TcpStream::connect(("127.0.0.1", subject.port)).await.unwrap();
    socket.set_nodelay(true).unwrap();
    BufReader::new(
        TlsConnector::from(Arc::new(config))
            .connect("localhost".try_into().unwrap(), socket)
            .await
            .unwrap(),
    )
}

async fn post(stream: &mut Stream, path: &str, body: &[u8]) -> std::io::Result<u16> {
    let head = format!(
        "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: \
         application/json\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    let (start, rest) = body.split_at(body.len().min(8192));
    stream.write_all(&[head.as_bytes(), start].concat()).await?;
    stream.write_all(rest).await?;
    stream.flush().await?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = head
        .to_lowercase()
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.read_exact(&mut vec![0; length.expect("a content-length")]).await?;
    Ok(head[9..12].parse().expect("a status"))
}
