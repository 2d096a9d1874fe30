//! A page for a terminal or a pipe.

use anstyle::Style;

use super::{
    element::{BOLD, DIM, Element, Styled, Table},
    layout::{Grid, within},
};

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
