//! A page for a terminal or a pipe, with its prose and tables fitted into a width.

use anstyle::Style;
use textwrap::{
    Options, WordSeparator, WordSplitter,
    core::{Word, display_width},
};

use super::element::{BOLD, DIM, Element, Styled, Table};

/// The columns that text fits in, unless it is asked for as `wide`.
pub const WIDTH: usize = 80;

pub fn render(elements: &[Element], width: usize) -> String {
    let mut text = String::new();
    for element in elements {
        text += &match element {
            Element::Finding(Styled { style, start, rest })
            | Element::Prose(Styled { style, start, rest }) => prose(*style, start, rest, width),
            Element::Heading(title) | Element::Subheading(title) => {
                let gap = if text.is_empty() { "" } else { "\n" };
                format!("{gap}{}", prose(BOLD, title, "", width))
            }
            Element::Snippet(lines) => lines.iter().map(|line| format!("    {line}\n")).collect(),
            Element::Table(rows) => table(rows, width),
            Element::Chart(chart) => table(&Table::of_chart(chart), width),
            Element::Chain(_) | Element::Turns(..) => continue,
        };
    }
    text
}

fn prose(style: Style, start: &str, rest: &str, width: usize) -> String {
    let (indent, start) = start.split_at(start.len() - start.trim_start_matches(' ').len());
    let options = within(width).initial_indent(indent).subsequent_indent(indent);
    textwrap::fill(&format!("{style}{start}{style:#}{rest}"), options) + "\n"
}

fn table(&Table { indent, ref heading, ref rows }: &Table, width: usize) -> String {
    let grid = Grid(heading.iter().chain(rows).cloned().collect());
    let mut text = String::new();
    for (index, lines) in grid.lines(width - indent, heading.is_some()).iter().enumerate() {
        let style = if heading.is_some() && index == 0 { DIM } else { Style::new() };
        text.extend(lines.iter().map(|line| format!("{style}{:indent$}{line}{style:#}\n", "")));
    }
    text
}

/// The spaces between two columns: kubectl's, and the fewest that still part them.
const GAPS: [usize; 2] = [3, 2];

/// How far a row's second line is indented.
const HANG: usize = 2;

/// The least width of a column in which words are cut.
const NARROWEST: usize = 8;

/// A longer command would not fit an indented line, so it may break.
const LONGEST_COMMAND: usize = 68;

fn width(text: &str) -> usize {
    display_width(text.trim_end())
}

/// The pieces between which a line may break: after spaces, and after a comma. A command in
/// backticks is one piece, and so is a name with its count in brackets.
fn words(text: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let mut words = Vec::new();
    let mut start = 0;
    let mut quoted_until = 0;
    for (at, c) in text.char_indices() {
        if at < quoted_until {
            continue;
        }
        let after = &text[at + c.len_utf8()..];
        let is_count = c == '(' && after.trim_start_matches(char::is_numeric).starts_with(')');
        if c != ' ' && !is_count && text[..at].ends_with([' ', ',']) {
            words.push(Word::from(&text[start..at]));
            start = at;
        }
        if c == '`'
            && let Some(length) = after.find('`').filter(|length| *length <= LONGEST_COMMAND)
        {
            quoted_until = at + length + 2;
        }
    }
    Box::new(words.into_iter().chain([Word::from(&text[start..])]))
}

/// How to wrap text in `room`. A word that is longer stays whole.
pub fn within<'a>(room: usize) -> Options<'a> {
    let whole = Options::new(room).break_words(false).word_splitter(WordSplitter::NoHyphenation);
    whole.word_separator(WordSeparator::Custom(words))
}

fn longest_word(text: &str) -> usize {
    words(text).map(|word| width(&word)).max().unwrap_or(0)
}

/// A cell's lines in a column that is `room` wide.
fn fill(text: &str, room: usize) -> String {
    textwrap::fill(text, within(room.max(1)).break_words(true))
}

/// Rows of cells, all of one length.
pub struct Grid(pub Vec<Vec<String>>);

impl Grid {
    /// The lines of each row. Cells wrap at their spaces. The first cell of a row that `may_stack`
    /// takes a line to itself where that saves lines, or saves cutting a word.
    pub fn lines(&self, room: usize, may_stack: bool) -> Vec<Vec<String>> {
        let natural = self.measure(width);
        let words = self.measure(longest_word);
        let needed = |widths: &[usize], gap: usize| {
            widths.iter().sum::<usize>() + gap * widths.len().saturating_sub(1)
        };
        if let Some(gap) = GAPS.into_iter().find(|gap| needed(&natural, *gap) <= room) {
            return self.draw(&natural, gap);
        }
        let gap = GAPS[1];
        let stacked = (may_stack && natural.len() > 2).then(|| self.stacked(room));
        let cuts_words = needed(&words, gap) > room;
        let mut widths = natural;
        for least in [words, vec![NARROWEST; widths.len()]] {
            while needed(&widths, gap) > room
                && let Some(widest) = (0..widths.len())
                    .filter(|&at| widths[at] > least[at])
                    .max_by_key(|&at| widths[at])
            {
                widths[widest] -= 1;
            }
        }
        let wrapped = self.draw(&widths, gap);
        let height = |rows: &[Vec<String>]| rows.iter().map(Vec::len).sum::<usize>();
        stacked
            .filter(|stacked| cuts_words || height(stacked) < height(&wrapped))
            .unwrap_or(wrapped)
    }

    /// The most that `size` gives in each column.
    fn measure(&self, size: fn(&str) -> usize) -> Vec<usize> {
        let column = |at: usize| self.0.iter().map(|row| size(&row[at])).max().unwrap_or(0);
        (0..self.0.first().map_or(0, Vec::len)).map(column).collect()
    }

    fn stacked(&self, room: usize) -> Vec<Vec<String>> {
        let rest = Self(self.0.iter().map(|row| row[1..].to_vec()).collect());
        let rows = self.0.iter().zip(rest.lines(room - HANG, false)).map(|(row, rest)| {
            let rest = rest.into_iter().map(|line| format!("{:HANG$}{line}", ""));
            fill(&row[0], room).lines().map(String::from).chain(rest).collect()
        });
        rows.collect()
    }

    fn draw(&self, widths: &[usize], gap: usize) -> Vec<Vec<String>> {
        let cells = |row: &Vec<String>| -> Vec<_> {
            row.iter().zip(widths).map(|(cell, room)| fill(cell, *room)).collect()
        };
        let rows: Vec<_> = self.0.iter().map(cells).collect();
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        table.add_rows(rows.clone());
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, gap as u16)));
        let mut lines = table.lines().map(|line| line.trim_end().to_owned());
        let height =
            |row: &[String]| row.iter().map(|cell| cell.lines().count()).fold(1, usize::max);
        rows.iter().map(|row| lines.by_ref().take(height(row)).collect()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_breaks_between_words_and_never_inside_a_command() {
        for (text, expected) in [
            ("", vec![""]),
            ("  one two three four five", vec!["  one two three four", "  five"]),
            ("to see, run `guard doctor`.", vec!["to see, run", "  `guard doctor`."]),
            ("an unbreakable-name-of-some-length", vec!["an", "  unbreakable-name-of-some-length"]),
            ("seventeen letters b (43)", vec!["seventeen letters", "  b (43)"]),
            ("éééééééééé,éééééééé,é", vec!["éééééééééé,éééééééé,", "  é"]),
        ] {
            assert_eq!(textwrap::wrap(text, within(20).subsequent_indent("  ")), expected);
        }
    }

    #[test]
    fn a_table_gives_up_its_gaps_then_wraps_then_stacks_and_only_then_cuts() {
        let rows = [["LOOP", "WRITERS", "RATE"], ["fight-ca", "blue:publisher,green:a", "9/min"]];
        let grid = Grid(rows.map(|row| row.map(String::from).into()).into());
        for (room, expected) in [
            (41, "fight-ca   blue:publisher,green:a   9/min"),
            (39, "fight-ca  blue:publisher,green:a  9/min"),
            (32, "fight-ca  blue:publisher,  9/min\n          green:a"),
            (31, "fight-ca\n  blue:publisher,green:a  9/min"),
            (19, "fight-ca\n  blue:publi  9/min\n  sher,\n  green:a"),
        ] {
            assert_eq!(grid.lines(room, true)[1].join("\n"), expected, "{room}");
        }
    }
}
