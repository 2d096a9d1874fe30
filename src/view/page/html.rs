//! A page as one HTML file, with no script and no network.

use anstyle::Style;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::element::{BAD, Element, GOOD, Styled, Table, WARN, commands};

const STYLE: &str = include_str!("style.css");

/// The browser is to load and run nothing, whatever the page holds.
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn render(title: &str, elements: &[Element]) -> String {
    let elements: Vec<_> = elements.iter().filter(|element| !is_blank(element)).collect();
    let sections =
        elements.chunk_by(|_, next| !matches!(next, Element::Finding(_) | Element::Heading(_)));
    let titles = sections.clone().enumerate().filter_map(|(number, elements)| match elements[0] {
        Element::Finding(Styled { start: title, .. }) | Element::Heading(title) => {
            Some((number, title))
        }
        _ => None,
    });
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_POLICY);
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                main {
                    h1 { (title) }
                    @for (number, elements) in sections.enumerate() {
                        section id={ "s" (number) } {
                            @for one in elements { (element(one)) "\n" }
                            @if number == 0 {
                                nav { ul { @for (number, title) in titles.clone() { li { a href={ "#s" (number) } { (title) } } } } }
                            }
                        }
                    }
                }
            }
        }
    };
    page.into_string() + "\n"
}

fn is_blank(element: &Element) -> bool {
    matches!(element, Element::Prose(Styled { start, rest, .. }) if start.is_empty() && rest.is_empty())
}

fn element(element: &Element) -> Markup {
    html! {
        @match element {
            Element::Finding(Styled { style, start, rest }) => {
                h2 { span class=[tone(*style)] { (start) } " " small { (rest.trim()) } }
            }
            Element::Heading(title) => h2 { (title) },
            Element::Subheading(title) => h3 { (title) },
            Element::Prose(Styled { style, start, rest }) => p {
                @if *style == Style::new() { (prose(start)) } @else { strong class=[tone(*style)] { (start) } }
                (prose(rest))
            },
            Element::Snippet(lines) => pre { (lines.join("\n")) },
            Element::Table(rows) => (table(rows)),
            Element::Chart(chart) => (chart.draw()),
            Element::Chain(steps) => (steps.draw()),
            Element::Turns(turns, listed) => {
                (turns.draw())
                @if let Some(listed) = listed { details { summary { "As a table" } (self::element(listed)) } }
            }
        }
    }
}

fn tone(style: Style) -> Option<&'static str> {
    let tones = [(BAD, "bad"), (WARN, "warn"), (GOOD, "good")];
    tones.into_iter().find(|(known, _)| *known == style).map(|(_, class)| class)
}

fn prose(text: &str) -> Markup {
    html! {
        @for (part, is_command) in commands(text) {
            @if is_command { code { (part) } } @else { (part) }
        }
    }
}

fn table(table: &Table) -> Markup {
    html! {
        @if let Some(facts) = table.facts() {
            dl { @for (label, lines) in facts { dt { (label) } @for line in lines { dd { (prose(line)) } } } }
        } @else {
            div.scroll {
                table {
                    @if let Some(heading) = &table.heading {
                        thead { tr { @for title in heading { th { (title) } } } }
                    }
                    tbody { @for row in &table.rows { tr { @for cell in row { td.word[!cell.contains(' ')] { (prose(cell)) } } } } }
                }
            }
        }
    }
}
