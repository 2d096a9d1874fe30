//! `loopguard watch --expect-quiet`, and its answer: a page for people, and JUnit XML for CI systems.

use std::{io::Write, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use loopguard_core::text::span;

use super::{
    flags::settle_time,
    remote::{Remote, runtime},
    scan::FOUND,
};
use crate::{
    analysis::{
        quiet::{QuietCheck, QuietOutcome, QuietVerdict},
        watch::Options,
    },
    k8s::login::Login,
    process::Signals,
    view::{
        junit::{of, of_error},
        output::Output,
        quiet::show,
    },
};

#[derive(Debug, clap::Args)]
#[group(id = "quiet")]
pub struct Args {
    /// Test an operator: exit with 0 once no object of any kind has been written for the time of
    /// --for, with 3 if writes go on, and with 1 if that cannot be told
    #[arg(long, env = "LOOPGUARD_EXPECT_QUIET", conflicts_with = "details")]
    pub expect_quiet: bool,
    /// With --expect-quiet, how long writes may go on at first [default: as long as --for]
    #[arg(long, value_name = "DURATION", requires = "expect_quiet", value_parser = settle_time)]
    settle: Option<Duration>,
    /// With --expect-quiet, also write the result to this file as JUnit XML
    #[arg(long, value_name = "FILE", requires = "expect_quiet")]
    junit: Option<PathBuf>,
}

impl Args {
    pub fn run(
        &self,
        options: Options,
        remote: &Remote,
        output: Output,
        fails_at_any_rate: bool,
    ) -> Result<ExitCode> {
        // A file that cannot be written should not cost a whole run.
        self.save("")?;
        let checked =
            runtime()?.block_on(async { self.check(&remote.login().await?, options).await });
        let mut outcome = match checked {
            Ok(outcome) => outcome,
            Err(error) => {
                self.save(&of_error(&format!("{error:#}")))?;
                return Err(error);
            }
        };
        if fails_at_any_rate {
            for writes in &mut outcome.unstored {
                writes.fails = true;
                outcome.verdict = QuietVerdict::NotQuiet;
            }
        }
        output.show(&outcome, |page| show(page, &outcome))?;
        self.save(&of(&outcome))?;
        Ok(match outcome.verdict {
            QuietVerdict::Quiet => ExitCode::SUCCESS,
            QuietVerdict::NotQuiet => FOUND.into(),
            QuietVerdict::Incomplete => ExitCode::FAILURE,
        })
    }

    async fn check(&self, login: &Login, options: Options) -> Result<QuietOutcome> {
        let silence = span(options.span);
        let settle = self.settle.unwrap_or(options.span);
        let stream = options.open(login).await?;
        let mut check = QuietCheck::start(Some(login), stream, options, settle).await?;
        let mut signals = Signals::listen()?;
        let settle = span(settle);
        writeln!(anstream::stderr(), "Watching for {silence} of quiet, to begin within {settle}.")
            .ok();
        tokio::select! {
                    () = check.run() => {}
                    _ = signals.next() => {}
        }
        Ok(check.outcome())
    }

    fn save(&self, xml: &str) -> Result<()> {
        let Some(path) = &self.junit else { return Ok(()) };
        std::fs::write(path, xml).with_context(|| format!("cannot write {}", path.display()))
    }
}
