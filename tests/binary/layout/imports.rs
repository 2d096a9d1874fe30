//! Which file imports from which. A name counts for the file that defines it, through
//! any `pub use` on the way.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// A module's path from the crate's root, or an item's.
type Name = Vec<String>;

/// The code of each file, by its module.
#[derive(Default)]
pub struct Sources(BTreeMap<Name, String>);

impl Sources {
    /// Leaves out tests and comments.
    pub fn add(&mut self, file: &str, text: &str) {
        let file = file.trim_end_matches(".rs").trim_end_matches("/mod");
        let lines = text.lines().take_while(|line| !["#[test]", "mod tests {"].contains(line));
        let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        if file.split('/').all(|part| part != "tests") {
            self.0.insert(file.split('/').map(Into::into).collect(), code.join("\n"));
        }
    }

    pub fn read(&mut self, root: &Path, path: &Path) {
        if path.is_dir() {
            fs::read_dir(path).unwrap().for_each(|entry| self.read(root, &entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let file = path.strip_prefix(root).unwrap().to_str().unwrap();
            self.add(file, &fs::read_to_string(path).unwrap());
        }
    }

    /// Each module, with those that it imports from.
    pub fn imports(&self) -> BTreeMap<String, BTreeSet<String>> {
        let of = |module: &Name| {
            let used = self.paths(module).into_iter().filter(|(_, is_passed_on)| !is_passed_on);
            let homes = used.filter_map(|(name, _)| self.home(&name));
            homes.filter(|home| home != module).map(|home| home.join("/")).collect()
        };
        self.0.keys().map(|module| (module.join("/"), of(module))).collect()
    }

    /// The paths into the crate that `module` spells out, and whether each is in a `pub use`.
    fn paths(&self, module: &Name) -> Vec<(Name, bool)> {
        let (mut all, mut rest) = (Vec::new(), self.0[module].as_str());
        while let Some(start) = rest.find(is_in_word) {
            let is_passed_on = ["pub use ", ") use "].iter().any(|lead| {
                let code = &self.0[module];
                code[..code.len() - rest.len() + start].ends_with(lead)
            });
            rest = &rest[start..];
            for path in take_tree(&mut rest).into_iter().filter(|path| path.len() > 1) {
                all.extend(self.absolute(module, &path).map(|name| (name, is_passed_on)));
            }
        }
        all
    }

    fn absolute(&self, module: &Name, path: &[&str]) -> Option<Name> {
        let mut name = module.clone();
        for part in path {
            match *part {
                "crate" | "loopguard_core" => name.clear(),
                "super" => _ = name.pop(),
                "self" => {}
                word => name.push(word.into()),
            }
        }
        let is_ours = ["crate", "loopguard_core", "super", "self"].contains(&path[0])
            || self.0.contains_key(&name[..=module.len()]);
        is_ours.then_some(name)
    }

    /// The module that defines `name`.
    fn home(&self, name: &[String]) -> Option<Name> {
        let length = (1..=name.len()).rfind(|length| self.0.contains_key(&name[..*length]))?;
        let module = name[..length].to_vec();
        let mut paths = self.paths(&module).into_iter();
        match paths.find(|(path, _)| path.last() == name.get(length) && path != &name[..=length]) {
            Some((origin, _)) => self.home(&origin),
            None => Some(module),
        }
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Takes a path such as `a::{b, c::d}` off the start of `code`, and gives each path in it.
fn take_tree<'a>(code: &mut &'a str) -> Vec<Vec<&'a str>> {
    if let Some(mut rest) = code.strip_prefix('{') {
        let mut all = Vec::new();
        while !rest.starts_with('}') {
            rest = rest.trim_start_matches([',', ' ', '\n']);
            all.extend(take_tree(&mut rest).into_iter().filter(|path| path != &[""]));
            rest = &rest[rest.find([',', '}']).expect("a group ends")..];
        }
        *code = &rest[1..];
        return all;
    }
    let (word, rest) = code.split_at(code.find(|c| !is_in_word(c)).unwrap_or(code.len()));
    let Some(tail) = rest.strip_prefix("::") else {
        *code = rest;
        return vec![vec![word]];
    };
    *code = tail;
    take_tree(code).into_iter().map(|path| [vec![word], path].concat()).collect()
}
