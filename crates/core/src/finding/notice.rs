//! What the guard says of one write, to its client and to the audit log.

use std::fmt::{self, Display, Write as _};

use super::{message::keep_command, sample::Sample, side::Party};
use crate::{
    detect::{Outcome, Shape},
    enforce::Limit,
    text::{account, clipped, listing, pace, printable, rate, shell},
};

/// The API server may cut a longer warning.
const MAX_WARNING: usize = 256;

/// The answer to one write.
pub struct Verdict {
    pub outcome: Outcome,
    pub cause: Option<Cause>,
    /// It is time to tell this writer again.
    pub warn: bool,
    pub refusal_code: u16,
}

pub enum Cause {
    Loop(Box<Notice>),
    Limit(Limit),
}

impl Verdict {
    /// The answer to a write of which there is nothing to say.
    pub const ALLOWED: Self =
        Self { outcome: Outcome::Allowed, cause: None, warn: false, refusal_code: 0 };
}

/// One write's part in a loop.
#[derive(Clone, Debug)]
pub struct Notice {
    pub name: String,
    pub shape: Shape,
    pub object: Sample,
    pub field: Option<String>,
    pub writers: Vec<Party>,
    pub keeper: Option<Party>,
    /// The rate limit is slowing its loop, or in audit mode would.
    pub is_rate_limited: bool,
    /// Attempts a minute when the loop was found. It never changes, since the API server lets a
    /// retried call set an audit annotation only to the value that it had.
    pub per_minute: f64,
}

impl Notice {
    /// Such as "fight over data.a in secret shop/tls between X and Y, 2400 writes/min".
    fn gist(&self, room: Option<usize>) -> impl Display {
        fmt::from_fn(move |f| {
            write!(f, "{}", self.shape)?;
            if let Some(field) = &self.field {
                write!(f, " over {}", fitted(field, room))?;
            }
            let is_between = self.shape.has_sides() && self.writers.len() > 1;
            write!(
                f,
                " in {} {} {}, {} writes/min at first",
                fitted(&self.object, room),
                if is_between { "between" } else { "by" },
                listing(self.writers.iter().map(|party| fitted(party, room))),
                rate(self.per_minute),
            )
        })
    }

    pub fn refusal(&self) -> String {
        let name = &self.name;
        let gist = self.gist(None);
        let verdict = match &self.keeper {
            Some(keeper) => format!(
                "loopguard refused this write to stop a {gist}. The keeper is {}. Make the \
                 writers agree.",
                printable(&keeper.to_string())
            ),
            None => format!(
                "loopguard refused this write to slow a {gist}. A retry will pass. To end the \
                 fight, make the writers agree, or have the one that should win named with `{}`.",
                keep_command(name)
            ),
        };
        // Whoever reads this may have permissions in one namespace alone.
        let for_anyone = match self.object.namespace.as_str() {
            "" => String::new(),
            namespace => format!(" For details run `loopguard status -n {}`.", shell(namespace)),
        };
        format!(
            "{verdict}{for_anyone} A cluster operator can see more with `loopguard explain \
             {name}`, and lift the refusal with `loopguard allow {name}` or a policy rule with \
             `exempt: true`."
        )
    }

    pub fn remark(&self, would_refuse: bool) -> String {
        self.remark_within(would_refuse, None)
    }

    /// The remark, with long names shortened until it fits.
    pub fn warning(&self, would_refuse: bool) -> String {
        let rooms = [None].into_iter().chain([44, 36, 28].map(Some));
        let mut tries = rooms.map(|room| self.remark_within(would_refuse, room));
        tries.find(|text| text.len() <= MAX_WARNING).unwrap_or_else(|| {
            clipped(&self.remark_within(would_refuse, Some(20)), MAX_WARNING).into_owned()
        })
    }

    fn remark_within(&self, would_refuse: bool, room: Option<usize>) -> String {
        let gist = self.gist(room);
        let mut text = String::with_capacity(2 * MAX_WARNING);
        let written = if self.is_rate_limited {
            let lead = if would_refuse { "enforce would slow this " } else { "" };
            write!(text, "{lead}{gist}; end it: {}", keep_command(&self.name))
        } else {
            let lead = if would_refuse { "enforce would refuse this write: " } else { "" };
            write!(text, "{lead}{gist}; run: loopguard explain {}", self.name)
        };
        written.expect("a String takes any write");
        text
    }
}

/// A name made printable, and shortened to `room` bytes if there is a limit. Every write of a loop
/// gets a message, so without one nothing is copied.
fn fitted(name: impl Display, room: Option<usize>) -> impl Display {
    fmt::from_fn(move |f| {
        let Some(room) = room else { return write!(Printable(f), "{name}") };
        let text = name.to_string();
        let short = if text.len() > room { account(&text) } else { &text };
        f.write_str(&clipped(&printable(short), room))
    })
}

/// Passes text on as [`printable`] makes it.
struct Printable<W>(W);

impl<W: fmt::Write> fmt::Write for Printable<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write_str(&printable(text))
    }
}

impl Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PerObject(rate) => write!(f, "writeLimit.perObject: {}", pace(*rate)),
            Self::PerAccount(rate) => write!(f, "writeLimit.perAccount: {}", pace(*rate)),
        }
    }
}

impl Limit {
    pub fn message(self, refused: bool) -> String {
        let (key, rate, whose) = match self {
            Self::PerObject(rate) => ("perObject", rate, "this object"),
            Self::PerAccount(rate) => ("perAccount", rate, "this account"),
        };
        let rate = pace(rate);
        let lead = if refused { "loopguard refused" } else { "enforce would refuse" };
        format!(
            "{lead} this write: {whose} is over its limit on updates, {rate}. \
             Try again, or have writeLimit.{key} raised in the loopguard policy."
        )
    }
}
