//! The imports of both crates point one way, toward the core.

mod imports;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use testbed::ROOT;

use self::imports::Sources;

/// A module may use those in the rows above its own.
const LAYERS: &[&[&str]] = &[
    &["json", "table", "time"],
    &["text"],
    &["meter", "clock", "process"],
    &["change"],
    &["policy"],
    &["detect"],
    &["enforce"],
    &["finding"],
    &["evidence", "fixtures"],
    &["guard"],
    &["admission"],
    &["k8s"],
    &["store", "source", "block"],
    &["serve", "analysis", "report"],
    &["advice", "cluster"],
    &["view"],
    &["cmd"],
    &["fuzz", "sim"],
    &["lib", "main"],
];

fn layer(module: &str) -> usize {
    let found = LAYERS.iter().position(|row| row.contains(&module));
    found.unwrap_or_else(|| panic!("give {module} a place in LAYERS, and in docs/development.md"))
}

type Imports = BTreeMap<String, BTreeSet<String>>;

fn imports() -> Imports {
    let mut sources = Sources::default();
    for root in ["src", "crates/core/src"].map(|folder| Path::new(ROOT).join(folder)) {
        sources.read(&root, &root);
    }
    sources.imports()
}

fn top(file: &str) -> &str {
    file.split('/').next().unwrap()
}

/// The files that import from themselves, by way of one other or of several.
fn in_circles(imports: &Imports) -> Vec<&str> {
    let is_in_one = |start: &&String| {
        let (mut seen, mut open) = (BTreeSet::new(), vec![*start]);
        while let Some(file) = open.pop() {
            open.extend(imports[file].iter().filter(|next| seen.insert(*next)));
        }
        seen.contains(start)
    };
    imports.keys().filter(is_in_one).map(String::as_str).collect()
}

#[test]
fn no_module_uses_one_that_is_further_from_the_core() {
    for (file, used) in imports() {
        for other in used.iter().filter(|other| top(other) != top(&file)) {
            assert!(layer(top(other)) < layer(top(&file)), "{file} uses {other}");
        }
    }
}

#[test]
fn no_two_files_import_each_other() {
    let imports = imports();
    let files = in_circles(&imports);
    assert!(files.is_empty(), "these import each other: {files:#?}");
}

#[test]
fn a_circle_is_found_through_groups_paths_and_re_exports() {
    let mut sources = Sources::default();
    for (file, code) in [
        ("a/mod.rs", "mod b;\npub use b::B;\npub use self::{c::C, e::E};"),
        ("a/b.rs", "use super::{c::{self, C},\n};"),
        ("a/c.rs", "fn f() { crate::a::d::g::<u8>() }"),
        ("a/d.rs", "use crate::a::B;\n// super::E\n#[test]\nuse super::E;"),
        ("a/e.rs", "use super::B;"),
    ] {
        sources.add(file, code);
    }
    assert_eq!(in_circles(&sources.imports()), ["a/b", "a/c", "a/d"]);
}
