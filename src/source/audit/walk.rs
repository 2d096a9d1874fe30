//! Finds the audit events in text, whatever stands around them.
//!
//! There is one rule for every export and shipper: an object with an event's keys is an event, and
//! any other object, array or string is searched for one. No byte is read again after damage, so
//! the time is linear in the text.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::{
    collect::Collector,
    decode::decode,
    json::{Damage, JsonStream, Layout, Raw},
    record::{Member, Places},
    seen::Skip,
};

/// Objects and arrays around an event. No export comes near it, and it bounds the stack.
const MAX_DEPTH: u8 = 32;

/// Strings around an event, one inside the other. Each is read once more.
const MAX_QUOTINGS: u8 = 3;

/// What a value turned out to hold.
#[derive(Default)]
struct EventsFound {
    events: u64,
    cut: u64,
    /// Lines or items, beside those with events, that hold none.
    foreign: u64,
    /// A cluster that it names and has no event of. It is then that of the events beside it.
    cluster: Option<String>,
}

impl EventsFound {
    /// Adds a member of an object. One without events is just part of the wrapper.
    fn add_member(&mut self, member: Self) {
        if self.events == 0 && member.events > 0 {
            self.cut = member.cut;
            self.foreign = member.foreign;
        } else if member.events > 0 {
            self.cut += member.cut;
            self.foreign += member.foreign;
        } else if self.events == 0 {
            self.cut += member.cut;
        }
        self.events += member.events;
        self.cluster = self.cluster.take().or(member.cluster);
    }

    /// Adds a line or an item. If it `is_expected` to hold an event and does not, it is foreign.
    fn add_item(&mut self, item: &Self, is_expected: bool) {
        self.events += item.events;
        self.cut += item.cut;
        self.foreign += match item.events {
            0 => u64::from(is_expected && item.cut == 0),
            _ => item.foreign,
        };
    }
}

/// What has been passed of the current line, outside any value.
#[derive(Clone, Copy, PartialEq)]
enum LineState {
    /// At most JSON's punctuation.
    Blank,
    Text,
    Value,
    /// The remains of a damaged value, which has been counted. They include its indented lines.
    Remains,
}

/// Whether `bytes` start with a line's end that, after a `}`, cannot be inside any JSON value.
pub fn parts_values(bytes: &[u8]) -> bool {
    let (&[b'\n', next, ..] | &[b'\r', b'\n', next, ..]) = bytes else { return false };
    !next.is_ascii_whitespace() && !b",]}".contains(&next)
}

/// The length of the line at the start of `text`, if that is a request's arrival as the API server
/// logs it, and a later stage of the same request follows closely. The later one tells all that
/// the arrival does, so nearly half of most logs need not be parsed.
fn answered_arrival(text: &[u8]) -> Option<usize> {
    const NEARBY: usize = 64 << 10;
    static ID_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""auditID":""#));
    text.strip_prefix(br#"{"kind":"Event","#)?;
    let text = &text[..text.len().min(NEARBY)];
    let rest = &text[ID_KEY.find(text)? + ID_KEY.needle().len()..];
    let (id, rest) = rest.split_at(memchr::memchr(b'"', rest)?);
    rest.strip_prefix(br#"","stage":"RequestReceived""#)?;
    let (line, later) = text.split_at(memchr::memchr(b'\n', text)?);
    // A line that was cut may run into another event.
    if !line.ends_with(br#"Z"}"#) || ID_KEY.find_iter(line).count() != 1 {
        return None;
    }
    let mut others = ID_KEY
        .find_iter(later)
        .filter_map(|at| later[at + ID_KEY.needle().len()..].strip_prefix(id));
    others.any(|rest| rest.starts_with(br#"","stage":"Response"#)).then_some(line.len())
}

/// How much of a stream to read.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadUntil {
    End,
    /// The first place where [`parts_values`] holds.
    Parting,
}

/// Gives the events in `stream` to `collector`, and counts what else there is.
pub fn read(stream: &mut JsonStream<'_, '_>, collector: &mut Collector<'_>, until: ReadUntil) {
    let content = EventSearch { stream, collector, quotings: 0, open_lines: 0 }.lines(0, until);
    collector.skip(Skip::Cut, content.cut);
    collector.skip(Skip::Foreign, content.foreign);
}

struct EventSearch<'w, 'i, 'r, 'c> {
    stream: &'w mut JsonStream<'i, 'r>,
    collector: &'w mut Collector<'c>,
    quotings: u8,
    /// Objects that start a line inside another value, and are still open.
    open_lines: u64,
}

impl EventSearch<'_, '_, '_, '_> {
    fn lines(&mut self, depth: u8, until: ReadUntil) -> EventsFound {
        let mut all = EventsFound::default();
        let mut line = LineState::Blank;
        while let Some(byte) = self.stream.peek() {
            let starts_value = match (byte, self.stream.ahead(3)) {
                (b'{', [_] | [_, b'"' | b'}' | b' ' | b'\t' | b'\r' | b'\n', ..]) => true,
                // `jq` without `-r` prints each message as a string.
                (b'"', [_, b'{', ..]) => line == LineState::Blank,
                _ => false,
            };
            if starts_value && let Some(length) = answered_arrival(self.stream.rest()) {
                self.stream.skip(length);
                self.collector.count_event();
                all.events += 1;
                line = LineState::Value;
                continue;
            }
            if starts_value {
                line = self.outermost(depth, line, &mut all);
                if until == ReadUntil::Parting
                    && line == LineState::Value
                    && parts_values(self.stream.ahead(3))
                {
                    break;
                }
                continue;
            }
            self.stream.skip(1);
            line = match (byte, line, self.stream.ahead(2)) {
                (b'\n', LineState::Remains, [b' ' | b'\t', ..]) => LineState::Remains,
                // `aws logs tail --format json` puts each event's prefix on a line of its own.
                (b'\n', LineState::Text, [b'{', b'\n' | b'\r']) => LineState::Blank,
                (b'\n', line, _) => {
                    if line == LineState::Text {
                        all.foreign += 1;
                    }
                    LineState::Blank
                }
                (_, LineState::Blank, _) if byte.is_ascii_alphanumeric() => LineState::Text,
                (_, line, _) => line,
            };
        }
        if line == LineState::Text {
            all.foreign += 1;
        }
        all
    }

    /// Reads a value that is inside no other, and says what its line then is.
    fn outermost(&mut self, depth: u8, line: LineState, all: &mut EventsFound) -> LineState {
        let mut content = EventsFound::default();
        self.open_lines = 0;
        let result = self.value(depth, Layout::OneLine, false, &mut content);
        let is_counted = line == LineState::Remains && content.events == 0;
        match result {
            Err(Damage::TooLarge) => self.collector.skip(Skip::TooLarge, 1),
            Err(Damage::Cut) => content.cut += self.open_lines + u64::from(!is_counted),
            Ok(()) => {}
        }
        all.add_item(&content, result.is_ok() && !is_counted);
        let next = match result {
            Ok(()) if !is_counted => LineState::Value,
            Err(_) if self.stream.is_at_line_start() => LineState::Blank,
            _ => LineState::Remains,
        };
        if self.quotings == 0 {
            self.stream.release();
            self.collector.on_boundary();
        }
        next
    }

    /// `content` is filled in as far as the value goes, even if it is damaged.
    fn value(
        &mut self,
        depth: u8,
        layout: Layout,
        is_item: bool,
        content: &mut EventsFound,
    ) -> Result<(), Damage> {
        match self.stream.peek() {
            Some(b'{' | b'[') if depth == MAX_DEPTH => {
                self.stream.skip(1);
                Err(Damage::Cut)
            }
            Some(b'{') => self.object(depth + 1, content),
            Some(b'[') => self.array(depth + 1, is_item, content),
            _ => {
                let span = self.stream.value(layout)?;
                let quoted = self.stream.get(&span).filter(|raw| {
                    self.quotings < MAX_QUOTINGS && memchr::memchr(b'{', raw.0).is_some()
                });
                if let Some(text) = quoted.and_then(Raw::text) {
                    let stream = &mut JsonStream::new(text.into_owned().into_bytes(), None);
                    let collector = &mut *self.collector;
                    let quotings = self.quotings + 1;
                    let mut inner = EventSearch { stream, collector, quotings, open_lines: 0 };
                    *content = inner.lines(depth, ReadUntil::End);
                }
                Ok(())
            }
        }
    }

    /// An array in an array `is_row`: its items are the columns of one record.
    fn array(&mut self, depth: u8, is_row: bool, content: &mut EventsFound) -> Result<(), Damage> {
        let start = self.collector.mark();
        self.stream.skip(1);
        self.stream.skip_space();
        while !self.stream.take(b']') {
            let first = self.stream.peek();
            let is_line = self.stream.is_at_line_start() && first == Some(b'{');
            // A list may have an item on each line, but such an item is whole within its own.
            if is_line && self.open_lines > 0 {
                return Err(Damage::Cut);
            }
            if is_line {
                self.open_lines += 1;
            }
            let mut item = EventsFound::default();
            let result = self.value(depth, Layout::OneLine, true, &mut item);
            let is_record = !is_row && matches!(first, Some(b'{' | b'[' | b'"'));
            content.add_item(&item, result.is_ok() && is_record);
            result?;
            if is_line {
                self.open_lines -= 1;
            }
            self.collector.on_item(start);
            self.separator(b']')?;
        }
        Ok(())
    }

    /// Passes the comma after a member or an item, unless `close` is next.
    #[inline]
    fn separator(&mut self, close: u8) -> Result<bool, Damage> {
        let has_newline = self.stream.skip_space();
        if self.stream.take(b',') || self.stream.peek() == Some(close) {
            return Ok(self.stream.skip_space() || has_newline);
        }
        Err(Damage::Cut)
    }

    fn object(&mut self, depth: u8, content: &mut EventsFound) -> Result<(), Damage> {
        let start = self.collector.mark();
        let mut places = Places::default();
        let offset = self.stream.offset();
        self.stream.skip(1);
        let mut is_indented = self.stream.skip_space();
        while !self.stream.take(b'}') {
            let layout = if is_indented { Layout::Indented } else { Layout::OneLine };
            let member = self.key(layout)?;
            let from = self.stream.offset();
            // Labels are kept for Cloud Logging, and searched for the cluster.
            if member.is_some_and(|member| member != Member::Labels) {
                self.stream.value(layout)?;
            } else {
                let mut inner = EventsFound::default();
                let result = self.value(depth, layout, false, &mut inner);
                content.add_member(inner);
                result?;
            }
            if let Some(member) = member {
                places.set(member, from..self.stream.offset());
            }
            is_indented |= self.separator(b'}')?;
        }

        let form = if content.events == 0 { places.form() } else { None };
        if form.is_some() || places.may_name_a_cluster() {
            let record = places.record(offset, self.stream);
            if let Some(form) = form {
                content.events = 1;
                content.cut = 0;
                decode(form, record.as_ref(), self.collector);
            }
            content.cluster = record.and_then(|record| record.cluster()).or(content.cluster.take());
        }
        if content.events > 0
            && let Some(cluster) = content.cluster.take()
        {
            self.collector.place(start, cluster);
        }
        Ok(())
    }

    /// Passes a key and its colon.
    #[inline]
    fn key(&mut self, layout: Layout) -> Result<Option<Member>, Damage> {
        if self.stream.peek() != Some(b'"') {
            return Err(Damage::Cut);
        }
        let key = self.stream.value(layout)?;
        let member =
            self.stream.get(&(key.start + 1..key.end - 1)).and_then(|key| Member::named(key.0));
        self.stream.skip_space();
        if !self.stream.take(b':') || self.stream.skip_space() && layout == Layout::OneLine {
            return Err(Damage::Cut);
        }
        Ok(member)
    }
}
