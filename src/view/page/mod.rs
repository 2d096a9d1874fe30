//! What a command says to people, as elements that become terminal text, Markdown or HTML.
//!
//! Any text may be someone else's. It is made printable as it goes onto the page, and each form
//! escapes it, so no caller can forget to.

mod element;
mod html;
mod markdown;
pub mod terminal;
#[cfg(test)]
mod tests;

use anstyle::Style;
use loopguard_core::{finding::StepText, text::printable};

pub use self::element::{BAD, Chart, DIM, GOOD, Turns, WARN};
use self::element::{BOLD, Element, Steps, Styled, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    /// Text with no limit to its width.
    Wide,
    Json,
    Yaml,
    Markdown,
    Html,
}

pub struct Page {
    format: Format,
    title: String,
    /// What follows the name of each finding from here on.
    place: String,
    elements: Vec<Element>,
}

fn safe(text: &str) -> String {
    printable(text).into_owned()
}

impl Page {
    pub fn new(format: Format) -> Self {
        Self { format, title: "loopguard".into(), place: String::new(), elements: Vec::new() }
    }

    pub fn finish(self) -> String {
        match self.format {
            Format::Markdown => markdown::render(&self.title, &self.elements),
            Format::Html => html::render(&self.title, &self.elements),
            Format::Wide => terminal::render(&self.elements, usize::MAX),
            Format::Text | Format::Json | Format::Yaml => {
                terminal::render(&self.elements, terminal::WIDTH)
            }
        }
    }

    /// Whether it will be a file, which has more room than a screen.
    pub fn is_document(&self) -> bool {
        matches!(self.format, Format::Markdown | Format::Html)
    }

    /// Whether it can show drawings.
    pub fn can_draw(&self) -> bool {
        self.format == Format::Html
    }

    /// Only a document shows its title.
    pub fn title(&mut self, text: &str) {
        self.title = safe(text);
    }

    /// Prose, which wraps under its own indent.
    pub fn line(&mut self, text: &str) {
        self.styled(Style::new(), text, "");
    }

    /// Prose whose start has a style.
    pub fn styled(&mut self, style: Style, start: &str, rest: &str) {
        self.elements.push(Element::Prose(Styled { style, start: safe(start), rest: safe(rest) }));
    }

    /// Ends text with its verdict, which has scrolled out of sight. A browser stays at the top.
    pub fn verdict_again(&mut self, style: Style, verdict: &str, rest: &str) {
        if !self.can_draw() {
            self.line("");
            self.styled(style, verdict, rest);
        }
    }

    /// Names the cluster of the findings that follow.
    pub fn place(&mut self, cluster: Option<&str>) {
        self.place = cluster.map(|cluster| format!(" in {}", safe(cluster))).unwrap_or_default();
    }

    /// The heading of a finding.
    pub fn finding(&mut self, style: Style, name: &str, rest: &str) {
        let rest = safe(rest) + &self.place;
        self.elements.push(Element::Finding(Styled { style, start: safe(name), rest }));
    }

    pub fn heading(&mut self, text: &str) {
        self.elements.push(Element::Heading(safe(text)));
    }

    /// A heading within a finding, or under another heading.
    pub fn subheading(&mut self, text: &str) {
        self.elements.push(Element::Subheading(safe(text)));
    }

    /// Lines to paste. They never wrap.
    pub fn snippet(&mut self, text: &str) {
        self.elements.push(Element::Snippet(text.lines().map(safe).collect()));
    }

    /// Columns as kubectl prints them, less those in which every cell is empty or `-`.
    /// An empty heading leaves the first line out.
    pub fn table<const N: usize>(
        &mut self,
        indent: usize,
        heading: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> = rows.into_iter().collect();
        let is_used = |at: &usize| rows.iter().any(|row| !matches!(&*row[*at], "" | "-"));
        let used: Vec<_> = (0..N).filter(is_used).collect();
        if used.is_empty() {
            return;
        }
        let has_heading = heading.iter().any(|title| !title.is_empty());
        let heading = has_heading.then(|| used.iter().map(|&at| heading[at].into()).collect());
        let rows = rows.iter().map(|row| used.iter().map(|&at| safe(&row[at])).collect()).collect();
        self.elements.push(Element::Table(Table { indent, heading, rows }));
    }

    /// Labels, each with its lines. A label that has none is left out.
    pub fn facts<L: AsRef<str>>(&mut self, facts: impl IntoIterator<Item = (L, Vec<String>)>) {
        let rows = facts.into_iter().flat_map(|(label, lines)| {
            let labels =
                [label.as_ref().to_owned()].into_iter().chain(std::iter::repeat(String::new()));
            labels.zip(lines).map(<[String; 2]>::from)
        });
        self.table(2, ["", ""], rows);
    }

    /// The steps from a first write to a rollout, drawn if the page can draw.
    pub fn chain(&mut self, steps: Vec<StepText>) {
        if self.can_draw() {
            return self.elements.push(Element::Chain(Steps(steps)));
        }
        for StepText { writers, action, evidence, .. } in steps {
            self.styled(BOLD, &format!("  {writers}"), &format!(" {action}."));
            evidence.iter().for_each(|evidence| self.line(&format!("    {evidence}")));
        }
    }

    pub fn chart(&mut self, chart: Chart) {
        self.elements.push(Element::Chart(chart));
    }

    /// Draws the turns that the table before has listed, if the page can draw.
    pub fn turns(&mut self, turns: Turns) {
        if self.can_draw() {
            let listed = self.elements.pop_if(|element| matches!(element, Element::Table(_)));
            self.elements.push(Element::Turns(turns, listed.map(Box::new)));
        }
    }
}
