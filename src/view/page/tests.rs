use loopguard_core::{
    finding::{Outcome, Turn},
    fixtures::fight,
    time::Time,
};

use super::*;

fn page(format: Format, fill: impl Fn(&mut Page)) -> String {
    let mut page = Page::new(format);
    fill(&mut page);
    anstream::adapter::strip_str(&page.finish()).to_string()
}

#[test]
fn text_fits_its_width_but_for_snippets_and_has_no_empty_column() {
    let long = "word ".repeat(30);
    let fill = |page: &mut Page| {
        page.styled(BAD, "  Failed:", &format!(" {long}"));
        page.table(2, ["NAME", "POD", "NOTE"], [["a".into(), "-".into(), long.clone()]]);
        page.snippet(&long);
    };
    let widths = |format| page(format, fill).lines().map(str::len).collect::<Vec<_>>();
    assert_eq!(widths(Format::Text), [79, 76, 6, 12, 77, 77, 17, 154]);
    assert_eq!(widths(Format::Wide), [159, 13, 158, 154]);
    assert!(!page(Format::Text, fill).contains("POD"));
}

#[test]
fn in_markdown_whatever_is_no_plain_word_is_code() {
    for (text, expected) in [
        ("It stores 2.5 a minute (pod a-1).", "It stores 2.5 a minute (pod a-1)."),
        ("ops:a and shop/tls, over data.k.", "`ops:a` and `shop/tls`, over `data.k`."),
        ("@all #1 GH-2 :smile: www.a.example", "`@all` `#1` `GH-2` `:smile`: `www.a.example`"),
        ("![x](//a) <b>y</b> *z* &amp;", "`![x](//a`) `<b>y</b>` `*z*` `&amp`;"),
        ("a`b ``c\\", "`` a`b `` ``` ``c\\ ```"),
        ("Run `loopguard explain x`.", "Run `loopguard explain x`."),
        ("`loopguard x``kubectl <b>`", "`loopguard x` `kubectl <b>`"),
        ("    # a", "`#` a"),
        ("- a", "`-` a"),
        ("1. a", "1\\. a"),
    ] {
        assert_eq!(
            page(Format::Markdown, |page| page.line(text)),
            format!("# loopguard\n\n{expected}\n")
        );
    }
}

#[test]
fn in_markdown_no_name_ends_its_cell_or_its_snippet() {
    let text = page(Format::Markdown, |page| {
        page.table(0, ["A", "B"], [["a|b\n|c".into(), "d\\|e".into()]]);
        page.snippet("```\n<b>");
    });
    let table = "| A | B |\n|---|---|\n| `a\\|b\\u000a\\|c` | `d\\u005c\\|e` |";
    assert_eq!(text, format!("# loopguard\n\n{table}\n\n````\n```\n<b>\n````\n"));
}

#[test]
fn in_html_a_name_is_text_in_every_kind_of_block() {
    let name = "\"><script src=//a>\u{202e}";
    let mut found = fight(&[name, "x:b"]);
    let (writer, object) = (found.sides[0].party(found.grouping()), name.into());
    found.timeline = vec![Turn {
        time: Time::default(),
        writer,
        object,
        value: name.into(),
        outcome: Outcome::Refused,
    }];
    let html = page(Format::Html, |page| {
        page.title(name);
        page.finding(BAD, name, name);
        page.heading(name);
        page.subheading(name);
        page.line(&format!("`loopguard {name}`"));
        page.styled(BAD, name, name);
        page.snippet(name);
        page.table(0, ["A"], [[name.into()]]);
        page.facts([(name, vec![name.into()])]);
        page.turns(Turns::of(&found));
    });
    assert_eq!(html.matches("&quot;&gt;&lt;script src=//a&gt;\\u202e").count(), 18, "{html}");
    assert!(!html.contains("<script") && !html.contains('\u{202e}') && !html.contains("url("));
}
