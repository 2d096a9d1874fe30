//! What a page is made of, in any form.

use anstyle::{AnsiColor, Style};

use super::drawing::{Chart, Steps, Turns};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const WARN: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

pub enum Element {
    /// The name of a finding, and what sort it is.
    Finding(Styled),
    Heading(String),
    Subheading(String),
    Prose(Styled),
    Snippet(Vec<String>),
    Table(Table),
    Chart(Chart),
    Chain(Steps),
    /// A drawing, and the table that it stands in for.
    Turns(Turns, Option<Box<Element>>),
}

/// Text whose start has a style.
pub struct Styled {
    pub style: Style,
    pub start: String,
    pub rest: String,
}

pub struct Table {
    pub indent: usize,
    pub heading: Option<Vec<String>>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn of_chart(chart: &Chart) -> Self {
        Self { indent: 2, heading: None, rows: chart.in_blocks() }
    }

    /// Each label with its lines, if it is a table of facts.
    pub fn facts(&self) -> Option<impl Iterator<Item = (&str, Vec<&str>)>> {
        if self.heading.is_some() || self.rows[0].len() != 2 {
            return None;
        }
        let groups = self.rows.chunk_by(|_, next| next[0].is_empty());
        Some(groups.map(|rows| (&*rows[0][0], rows.iter().map(|row| &*row[1]).collect())))
    }
}

/// The parts of prose, each with whether it is one of our commands, which come in backticks.
pub fn commands(text: &str) -> Vec<(&str, bool)> {
    let (mut parts, mut rest) = (Vec::new(), text);
    while let Some(start) =
        ["`loopguard ", "`kubectl "].iter().filter_map(|start| rest.find(start)).min()
        && let Some((command, after)) = rest[start + 1..].split_once('`')
    {
        parts.extend([(&rest[..start], false), (command, true)]);
        rest = after;
    }
    parts.push((rest, false));
    parts
}
