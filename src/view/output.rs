//! Writing to a terminal or a pipe.

use std::io::{self, Write};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use loopguard_core::text::printable;
use serde::Serialize;

pub use super::page::{BAD, DIM, Format, GOOD, Page, WARN};

/// The `-o` of a command, which offers text and JSON unless the command gives it other [`formats`].
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Output {
    /// The form of the output
    #[arg(short, long, env = "LOOPGUARD_OUTPUT", value_name = "FORMAT")]
    #[arg(default_value = "text", value_parser = format_among(&["text", "json"]))]
    output: Format,
}

/// Has `-o` offer these formats, of which the first is the default.
pub fn formats(names: &'static [&'static str]) -> impl FnOnce(clap::Arg) -> clap::Arg {
    move |output| output.default_value(names[0]).value_parser(format_among(names))
}

/// The `--details` of a command that leads with its answer.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Details {
    /// Also print the evidence, the method, the permissions that were missing, and other fixes.
    /// HTML and JSON always have them
    #[arg(long)]
    details: bool,
}

impl Details {
    pub fn are_on(self, page: &Page) -> bool {
        self.details || page.can_draw()
    }
}

fn format_among(names: &'static [&'static str]) -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(names).try_map(|name| clap::ValueEnum::from_str(&name, false))
}

impl Output {
    pub fn format(self) -> Format {
        self.output
    }

    /// Prints `value` as JSON or YAML, or else whatever `render` puts on a page.
    pub fn show(self, value: &impl Serialize, render: impl FnOnce(&mut Page)) -> Result<()> {
        Ok(print(&self.output.render(value, render)?)?)
    }
}

impl Format {
    /// What [`Output::show`] prints.
    pub fn render(self, value: &impl Serialize, render: impl FnOnce(&mut Page)) -> Result<String> {
        let data = match self {
            Self::Json => serde_json::to_string_pretty(value)?,
            Self::Yaml => serde_saphyr::to_string(&serde_json::to_value(value)?)?,
            Self::Text | Self::Wide | Self::Markdown | Self::Html => {
                let mut page = Page::new(self);
                render(&mut page);
                return Ok(page.finish());
            }
        };
        // Both escape C0 controls themselves. In JSON the rest become escapes that mean the same.
        Ok(data.lines().map(|line| format!("{}\n", printable(line))).collect())
    }
}

/// Colour reaches only a terminal, and a reader that has had enough is no error.
pub fn print(text: &str) -> io::Result<()> {
    print_while_read(text).map(drop)
}

/// Prints, and says whether anyone still reads.
pub fn print_while_read(text: &str) -> io::Result<bool> {
    match anstream::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true),
    }
}

pub fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string()
}

pub fn say(line: &str) -> Result<()> {
    Ok(print(&format!("{}\n", printable(line)))?)
}
