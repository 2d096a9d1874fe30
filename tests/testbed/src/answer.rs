//! Checks of what a command prints: that it is short and plain, and that the docs show it as it is.

use crate::ROOT;

/// Words of ours that a reader who has not asked for details is not to need.
const JARGON: [&str; 14] = [
    "side",
    "sides",
    "churn",
    "no-op",
    "self-fight",
    "probe",
    "probes",
    "hold",
    "held",
    "sample",
    "samples",
    "unsettled",
    "lister",
    "writeloops",
];

/// `text` fits a terminal of 80 by 24, starts and ends with `verdict`, and is in plain words.
pub fn assert_is_a_short_answer(text: &str, verdict: &str) {
    let lines = Vec::from_iter(text.lines());
    assert!(lines.len() <= 24 && lines.iter().all(|line| line.chars().count() <= 80), "{text}");
    let last = text.rsplit("\n\n").next().unwrap_or_default();
    for end in [text, last] {
        assert!(end.replace('\n', " ").starts_with(verdict), "{verdict:?} is no end of:\n{text}");
    }
    for word in text.to_lowercase().split([' ', '\n', ',', '.', ':', ';']) {
        assert!(!JARGON.contains(&word), "{word:?} is in:\n{text}");
    }
}

/// `output` is as a sample in the docs has it: the code block of `page` that holds `marker`. Figures
/// and line breaks may differ, and `...` in the sample stands for any text.
#[track_caller]
pub fn assert_documented(page: &str, marker: &str, output: &str) {
    let text = std::fs::read_to_string(format!("{ROOT}/{page}")).unwrap();
    let block = text.split("```").skip(1).step_by(2).find(|block| block.contains(marker));
    let block = block.unwrap_or_else(|| panic!("{page} has no sample with {marker:?}"));
    let sample = Vec::from_iter(block.lines().filter(|line| !line.starts_with("$ "))).join("\n");
    let actual = without_figures(output);
    let mut rest = actual.as_str();
    for part in sample.split("...").map(without_figures) {
        let found = rest.split_once(&part);
        (_, rest) =
            found.unwrap_or_else(|| panic!("{page} shows {part:?}, and this is:\n{output}"));
    }
}

fn without_figures(text: &str) -> String {
    let words = text.split_whitespace().filter(|word| {
        !word.contains(|c: char| c.is_ascii_digit()) && !["ms", "s", "min"].contains(word)
    });
    Vec::from_iter(words).join(" ")
}
