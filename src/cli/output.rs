//! Writing to a terminal or a pipe.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::text::printable;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const WARN: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Output {
    /// The form of the output
    #[arg(short, long, env = "LOOPGUARD_OUTPUT", default_value = "text", value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Output {
    pub fn is_json(self) -> bool {
        self.output == Format::Json
    }

    /// Prints `value` as JSON, or else whatever `render` puts on a page.
    pub fn show(
        self,
        value: &impl Serialize,
        render: impl FnOnce(&mut Page),
    ) -> anyhow::Result<()> {
        let mut page = Page::default();
        if self.is_json() {
            // JSON escapes C0 controls itself. The rest become escapes that mean the same.
            serde_json::to_string_pretty(value)?.lines().for_each(|line| page.line(line));
        } else {
            render(&mut page);
        }
        Ok(print(&page.0)?)
    }
}

/// Colour reaches only a terminal, and a reader that has had enough is no error.
pub fn print(text: &str) -> io::Result<()> {
    match anstream::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string()
}

pub fn say(line: &str) -> anyhow::Result<()> {
    Ok(print(&format!("{}\n", printable(line)))?)
}

/// Text for people. Everything that goes onto it is made printable, so no caller can forget to.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: &str) {
        self.styled(Style::new(), text, "");
    }

    /// One line, whose start has a style.
    pub fn styled(&mut self, style: Style, start: &str, rest: &str) {
        self.0 += &format!("{style}{}{style:#}{}\n", printable(start), printable(rest));
    }

    pub fn heading(&mut self, text: &str) {
        if !self.0.is_empty() {
            self.line("");
        }
        self.styled(BOLD, text, "");
    }

    /// Lines to paste, indented.
    pub fn snippet(&mut self, text: &str) {
        text.lines().for_each(|line| self.line(&format!("    {line}")));
    }

    /// Columns as kubectl prints them. An empty heading leaves the first line out.
    pub fn table<const N: usize>(
        &mut self,
        indent: usize,
        heading: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let mut table = comfy_table::Table::new();
        let has_heading = heading.iter().any(|title| !title.is_empty());
        table.load_style(comfy_table::presets::NOTHING);
        table.add_rows(has_heading.then_some(heading));
        table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
        for (index, line) in table.lines().enumerate() {
            let style = if has_heading && index == 0 { DIM } else { Style::new() };
            self.styled(style, &format!("{:indent$}{}", "", line.trim_end()), "");
        }
    }
}
