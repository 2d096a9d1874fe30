//! A page as GitHub's Markdown, to paste into an issue.
//!
//! A backslash stops markup, but not the mentions, issue numbers, links and emoji that a tracker
//! finds afterwards. So whatever is not a plain word goes into a code span.

use anstyle::Style;
use itertools::Itertools;

use super::element::{Element, Styled, Table, commands};

pub fn render(title: &str, elements: &[Element]) -> String {
    let elements = elements.iter().map(|element| match element {
        Element::Finding(Styled { start, rest, .. }) => {
            format!("## {}: {}", inline(start), inline(rest)).trim_end_matches(": ").into()
        }
        Element::Heading(title) => format!("## {}", inline(title)),
        Element::Subheading(title) => format!("### {}", inline(title)),
        Element::Prose(Styled { style, start, rest }) if *style != Style::new() => {
            format!("**{}** {}", inline(start), inline(rest)).trim_end().into()
        }
        Element::Prose(Styled { start, rest, .. }) => inline(&format!("{start}{rest}")),
        Element::Snippet(lines) => {
            let text = lines.join("\n");
            format!("{fence}\n{text}\n{fence}", fence = fence(&text, 3))
        }
        Element::Table(rows) => table(rows),
        Element::Chart(chart) => table(&Table::of_chart(chart)),
        Element::Chain(_) | Element::Turns(..) => String::new(),
    });
    let all = [format!("# {}", inline(title))].into_iter().chain(elements);
    all.filter(|element| !element.is_empty()).join("\n\n") + "\n"
}

fn table(table: &Table) -> String {
    if let Some(facts) = table.facts() {
        let mut items = facts.map(|(label, lines)| {
            let lead = if lines.len() > 1 { "\n  - " } else { " " };
            let lines: String =
                lines.iter().map(|line| format!("{lead}{}", inline(line))).collect();
            format!("- **{}**{}{lines}", inline(label), if lead == " " { ":" } else { "" })
        });
        return items.join("\n");
    }
    // Parsers disagree on whether a backslash before an escaped bar ends the cell.
    let cell = |cell: &String| inline(&cell.replace("\\|", "\\u005c|")).replace('|', "\\|");
    let line = |row: &Vec<String>| format!("| {} |", row.iter().map(cell).join(" | "));
    let columns = table.rows[0].len();
    let heading = table.heading.clone().unwrap_or(vec![String::new(); columns]);
    let head = [line(&heading), "|---".repeat(columns) + "|"];
    head.into_iter().chain(table.rows.iter().map(line)).join("\n")
}

/// More backticks than `text` has in a row, and at least `least`.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

fn code(text: &str) -> String {
    let fence = fence(text, 1);
    let pad = if text.contains('`') { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}

/// Text in which nothing is markup.
fn inline(text: &str) -> String {
    let mut words: Vec<String> = Vec::new();
    for (index, (part, is_command)) in commands(text).into_iter().enumerate() {
        if is_command {
            words.push(code(part));
            continue;
        }
        let stops = if index > 0 { part.len() - part.trim_start_matches(STOPS).len() } else { 0 };
        words.last_mut().into_iter().for_each(|command| *command += &part[..stops]);
        words.extend(part[stops..].split(' ').filter(|text| !text.is_empty()).map(word));
    }
    // A number with a stop would start a list.
    if let Some(first) = words.first_mut()
        && let Some(number) = first.strip_suffix(['.', ')'])
        && number.parse::<u64>().is_ok()
    {
        first.insert(first.len() - 1, '\\');
    }
    words.join(" ")
}

/// The punctuation that may follow a word, and means nothing there.
const STOPS: [char; 5] = ['.', ',', ';', ':', ')'];

fn word(text: &str) -> String {
    let start = text.len() - text.trim_start_matches('(').len();
    let core = text[start..].trim_end_matches(STOPS);
    let is_word = core.starts_with(char::is_alphanumeric)
        && core.chars().all(|c| c.is_alphanumeric() || "-'".contains(c))
        && !core.to_ascii_lowercase().starts_with("gh-")
        && core != "www";
    let is_number = core
        .split('.')
        .all(|digits| digits.bytes().all(|b| b.is_ascii_digit()) && !digits.is_empty());
    if is_word || is_number {
        return text.into();
    }
    if core.is_empty() {
        code(text)
    } else {
        format!("{}{}{}", &text[..start], code(core), &text[start + core.len()..])
    }
}
