//! Shows one frame after another: in place on a terminal, and in a row anywhere else.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::cli::output::{Format, print_while_read};

pub struct Screen(ProgressBar);

impl Screen {
    pub fn new(format: Format) -> Self {
        let target = match format {
            Format::Text => ProgressDrawTarget::stdout(),
            _ => ProgressDrawTarget::hidden(),
        };
        let style = ProgressStyle::with_template("{msg}").expect("a valid template");
        Self(ProgressBar::with_draw_target(None, target).with_style(style))
    }

    /// False once nobody reads any more.
    pub fn show(&self, frame: &str) -> io::Result<bool> {
        if !self.0.is_hidden() {
            self.0.set_message(frame.trim_end().to_owned());
            return Ok(true);
        }
        print_while_read(&format!("{frame}\n"))
    }

    /// The frame for a refresh that failed. A pipe gets none, and `text` goes to standard error.
    pub fn complaint(&self, text: &str) -> String {
        if !self.0.is_hidden() {
            return text.into();
        }
        writeln!(anstream::stderr(), "{text}").ok();
        String::new()
    }
}
