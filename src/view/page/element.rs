//! What a page is made of, in any form, and its drawings of writes over time.

use std::time::Duration;

use anstyle::{AnsiColor, Style};
use loopguard_core::{
    finding::{Loop, Outcome, StepText, Turn},
    text::{pace, printable, span},
    time::Time,
};
use maud::{Markup, html};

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
    let mut parts = Vec::new();
    let mut rest = text;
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

/// The height of a chart's tallest bar, in pixels.
const BAR_HEIGHT: u64 = 40;

/// Counts for each step of time. Its drawing has widths in percentages, so it fits any window.
pub struct Chart {
    pub from: Time,
    pub step: Duration,
    pub series: Vec<(&'static str, Vec<u64>)>,
    /// The time of the loop that it is shown for.
    pub highlight: Option<(Time, Time)>,
}

fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

fn peak(counts: &[u64]) -> u64 {
    counts.iter().copied().max().unwrap_or(0)
}

impl Chart {
    fn peak_rate(&self, counts: &[u64]) -> String {
        format!("peak {}", pace(peak(counts) as f64 / self.step.as_secs_f64()))
    }

    /// The chart as rows of block characters.
    pub(super) fn in_blocks(&self) -> Vec<Vec<String>> {
        let row = |(label, counts): &(&str, Vec<u64>)| {
            let blocks = ['.', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
            let peak = peak(counts).max(1);
            let bars = counts.iter().map(|count| blocks[(count * 8).div_ceil(peak) as usize]);
            vec![(*label).into(), bars.collect(), self.peak_rate(counts)]
        };
        self.series.iter().map(row).collect()
    }

    pub(super) fn draw(&self) -> Markup {
        let steps = self.series.first().map_or(0, |(_, counts)| counts.len());
        let start = |step: usize| self.from + self.step * step as u32;
        let is_lit = |step: usize| {
            self.highlight
                .is_none_or(|(first, last)| first < start(step + 1) && start(step) <= last)
        };
        let width = 1.0 / steps as f64;
        html! {
            figure {
                @for (lane, (label, counts)) in self.series.iter().enumerate() {
                    div.label { (label) " " small { (self.peak_rate(counts)) } }
                    svg.{ "side-" (lane) } role="img" aria-label={ (label) " over time" } height=(BAR_HEIGHT + 1) {
                        @for (step, &count) in counts.iter().enumerate() {
                            @let height = (count * BAR_HEIGHT).div_ceil(peak(counts).max(1)) + 1;
                            rect.faint[count == 0 || !is_lit(step)] x=(percent(step as f64 * width)) width=(percent(width * 0.85))
                                y=(BAR_HEIGHT + 1 - height) height=(height) {
                                title { (count) " from " (start(step)) }
                            }
                        }
                    }
                }
                div.axis { span { (self.from) } span { (start(steps)) } }
                @if self.highlight.is_some() {
                    figcaption { "All traffic. The bars are pale where this loop was not running." }
                }
            }
        }
    }
}

/// A loop's latest writes, in a lane for each side.
pub struct Turns(Vec<(String, Vec<Turn>)>);

impl Turns {
    pub fn of(found: &Loop) -> Self {
        let lanes = found.sides.iter().map(|side| {
            let turns = found.timeline.iter().filter(|turn| turn.writer.is(side));
            (printable(&found.side_name(side)).into_owned(), turns.cloned().collect())
        });
        Self(lanes.collect())
    }

    pub(super) fn draw(&self) -> Markup {
        let times = self.0.iter().flat_map(|(_, turns)| turns).map(|turn| turn.time);
        let Some((first, last)) = times.clone().min().zip(times.max()) else { return html! {} };
        let length = last.since(first).max(Duration::from_millis(1));
        // The margins keep the first and the last mark whole.
        let x =
            |turn: &Turn| percent(0.03 + 0.94 * turn.time.since(first).div_duration_f64(length));
        let is_refusal =
            |turn: &Turn| matches!(turn.outcome, Outcome::Refused | Outcome::WouldRefuse);
        html! {
            figure {
                @for (lane, (name, turns)) in self.0.iter().enumerate() {
                    div.label { (name) }
                    svg.{ "side-" (lane % 4) } role="img" aria-label={ "Turns of " (name) } height="20" {
                        line x1="0" x2="100%" y1="10" y2="10" {}
                        @for turn in turns {
                            circle.hollow[is_refusal(turn)] cx=(x(turn)) cy="10" r="6" {
                                title { (turn.time.of_day()) ": " (printable(&turn.object)) ", " (turn.outcome) }
                            }
                        }
                    }
                }
                div.axis { span { (first.of_day()) " UTC" } span { (span(length)) " later" } }
                figcaption {
                    "A dot is a write. A ring is one that was refused, or that enforce would refuse."
                }
            }
        }
    }
}

/// A chain's objects from cause to effect, each below an arrow that says who writes it.
pub struct Steps(pub Vec<StepText>);

impl Steps {
    pub(super) fn draw(&self) -> Markup {
        html! {
            figure.chain aria-label="From the first write to the rollouts" {
                @for (lane, step) in self.0.iter().enumerate() {
                    div.arrow {
                        svg.{ "side-" (lane % 4) } aria-hidden="true" viewBox="0 0 12 48" {
                            path d="M5 0h2v38h5l-6 10l-6-10h5z" {}
                        }
                        p { strong { (printable(&step.writers)) } " " (printable(&step.action)) }
                    }
                    div.node.{ "side-" (lane % 4) } {
                        strong { (printable(&step.object)) } " "
                        small { (step.evidence.as_deref().unwrap_or("replaces its pods")) }
                    }
                }
            }
        }
    }
}
