//! Other people's text, and our own figures, made fit to print.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    fmt::{self, Display, Write},
    time::Duration,
};

use itertools::Itertools;

/// Characters that move the cursor, break the line, reorder text or hide.
fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// For a terminal, a log line or a header.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_plain_ascii = text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
    if is_plain_ascii || !text.contains(is_unprintable) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unprintable(c) {
            write!(safe, "\\u{:04x}", u32::from(c)).expect("a String takes any write");
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

/// A double-quoted string, the same in YAML and JSON.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(&text.replace('\\', "\\\\").replace('"', "\\\"")))
}

/// One word of a shell command.
pub fn shell(text: &str) -> Cow<'_, str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.:/@=".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        return text.into();
    }
    format!("'{}'", printable(text).replace('\'', r"'\''")).into()
}

/// At most `max` bytes, with an ellipsis if any were cut.
pub fn clipped(text: &str, max: usize) -> Cow<'_, str> {
    if text.len() <= max {
        return text.into();
    }
    format!("{}...", &text[..text.floor_char_boundary(max.saturating_sub(3))]).into()
}

/// The letters and digits of `text` in lower case, joined by dashes, in at most `max` bytes.
pub fn slug(text: &str, max: usize) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let mut slug = words.filter(|word| !word.is_empty()).join("-");
    slug.truncate(max);
    slug.trim_end_matches('-').to_lowercase()
}

/// A user in short: `NAMESPACE:ACCOUNT` for a service account.
pub fn account(user: &str) -> &str {
    user.strip_prefix("system:serviceaccount:").unwrap_or(user)
}

/// A sentence with each service account in short.
pub fn short_accounts(sentence: &str) -> String {
    sentence.split(' ').map(account).join(" ")
}

/// In order, and each once.
pub fn sorted_set<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    Vec::from_iter(BTreeSet::from_iter(items))
}

/// "a", "a and b", "a, b and c".
pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    listing(items.into_iter().collect_vec().iter()).to_string()
}

/// Like [`listed`], but past `max` items it ends in "and 3 more".
pub fn first_few(items: &[impl AsRef<str>], max: usize) -> String {
    let more = (items.len() > max).then(|| format!("{} more", items.len() - max));
    listed(items.iter().take(max).map(AsRef::as_ref).chain(more.as_deref()))
}

/// Like [`listed`], but written straight to where it goes.
pub fn listing(items: impl ExactSizeIterator<Item = impl Display> + Clone) -> impl Display {
    fmt::from_fn(move |f| {
        items.clone().enumerate().try_for_each(|(at, item)| match items.len() - at {
            1 => write!(f, "{item}"),
            2 => write!(f, "{item} and "),
            _ => write!(f, "{item}, "),
        })
    })
}

/// "1 object", "2 objects".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A span in its one most telling unit.
pub fn span(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{} ms", span.as_millis()),
        1..10 => format!("{:.1} s", span.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// A rate with a decimal only where it matters.
pub fn rate(rate: f64) -> String {
    if rate < 10.0 { rounded(rate) } else { rate.round() }.to_string()
}

/// A share from 0 to 1, which is never rounded to none or all unless it is that.
pub fn percent(share: f64) -> String {
    match (share * 100.0).round() {
        ..1.0 => "under 1%".into(),
        100.0.. if share < 1.0 => "over 99%".into(),
        percent => format!("{percent}%"),
    }
}

/// A rate with the shortest unit in which it is one or more, as a policy takes it: `5/min`.
pub fn pace(per_second: f64) -> String {
    match per_second {
        0.0 | 1.0.. => format!("{}/s", rounded(per_second)),
        _ if per_second * 60.0 >= 1.0 => format!("{}/min", rounded(per_second * 60.0)),
        _ => format!("{}/h", rounded(per_second * 3600.0)),
    }
}

/// A rate to a tenth, which is all that its estimate is good for.
pub fn rounded(rate: f64) -> f64 {
    (rate * 10.0).round() / 10.0
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}[2J\n\"b\": \\ #'$(id)\u{202e}\u{85}é";

    #[test]
    fn printable_text_cannot_steer_a_terminal() {
        assert_eq!(printable("a\u{1b}[2J\r\n\u{202e}é"), r"a\u001b[2J\u000d\u000a\u202eé");
    }

    #[test]
    fn quoted_text_reads_back_as_yaml_and_json() {
        let text = quoted(HOSTILE);
        assert_eq!(serde_json::from_str::<String>(&text).unwrap(), HOSTILE);
        assert_eq!(serde_saphyr::from_str::<String>(&text).unwrap(), HOSTILE);
    }

    #[test]
    fn a_shell_word_stays_one_word() {
        assert_eq!(shell("system:serviceaccount:a:b"), "system:serviceaccount:a:b");
        assert_eq!(shell("it's $(id)"), r"'it'\''s $(id)'");
        assert_eq!(shell(""), "''");
    }

    #[test]
    fn a_list_reads_as_a_sentence() {
        let lists = [0, 1, 2, 3].map(|count| listed(&["a", "b", "c"][..count]));
        assert_eq!(lists, ["", "a", "a and b", "a, b and c"]);
    }

    #[test]
    fn a_pace_is_in_the_unit_that_people_would_say() {
        let paces = [0.0, 50.0, 1.0, 0.5, 0.083, 1.0 / 60.0, 0.01].map(pace);
        assert_eq!(paces, ["0/s", "50/s", "1/s", "30/min", "5/min", "1/min", "36/h"]);
    }

    #[test]
    fn clipping_keeps_characters_whole() {
        assert_eq!(clipped("ééééé", 8), "éé...");
        assert_eq!(clipped("ééééé", 10), "ééééé");
    }
}
