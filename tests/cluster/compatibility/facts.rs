//! What a version shows of itself, as lines that another version can be checked against.

use std::{collections::BTreeSet, path::Path, process::Command};

use crate::stage::*;

pub type Facts = BTreeSet<String>;

/// Each command with its flags and variables, such as `loopguard serve --mode`.
pub fn flags(binary: &Path) -> Facts {
    let (mut facts, mut commands) = (Facts::new(), vec![vec![]]);
    while let Some(command) = commands.pop() {
        let help = stdout(Command::new(binary).args(&command).arg("--help"));
        let name = [vec!["loopguard".to_owned()], command.clone()].concat().join(" ");
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        for line in
            listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "))
        {
            let word = line.split_whitespace().next().unwrap();
            commands.extend(
                (word != "help").then(|| [command.clone(), vec![word.to_owned()]].concat()),
            );
        }
        // A flag opens its line. A mention of one in another's description does not count.
        let heads =
            help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        let flags =
            heads.flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
        let variables = help.split_whitespace().filter_map(|word| Some(word.split_once('=')?.0));
        let words = flags.chain(variables.filter(|word| word.starts_with("LOOPGUARD_")));
        facts.extend(words.map(|word| format!("{name} {}", word.trim_end_matches([',', '.']))));
    }
    facts
}

/// The path of each key in `value`, and its type unless it is null: `status.loops[].name: string`.
pub fn keys(path: &str, value: &Value) -> Facts {
    let kind = match value {
        Value::Null => return [path.to_owned()].into(),
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "list",
        Value::Object(_) => "map",
    };
    let mut facts = Facts::from([path.to_owned(), format!("{path}: {kind}")]);
    for item in value.as_array().into_iter().flatten() {
        facts.extend(keys(&format!("{path}[]"), item));
    }
    for (key, member) in value.as_object().into_iter().flatten() {
        facts.extend(keys(&format!("{path}.{key}"), member));
    }
    facts
}

/// Each metric's type, and each series with the names of its labels.
pub fn metrics(page: &str) -> Facts {
    let types = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")).map(Into::into);
    let series = page.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let (name, rest) = line.split_at(line.find(['{', ' ']).unwrap());
        let labels = rest.split(['{', ',']).filter_map(|label| Some(label.split_once("=\"")?.0));
        format!("{name}{{{}}}", labels.collect::<Vec<_>>().join(","))
    });
    types.chain(series).collect()
}

/// Each object's name, and the parts that cannot change in an upgrade or that others refer to.
pub fn objects(rendered: &[Value]) -> Facts {
    let mut facts = Facts::new();
    for object in rendered {
        let [kind, name] =
            [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap());
        facts.insert(format!("{kind} {name}"));
        for part in [
            "/spec/selector",
            "/spec/ports",
            "/spec/secretName",
            "/roleRef",
            "/webhooks/0/name",
            "/webhooks/0/clientConfig",
        ] {
            facts.extend(object.pointer(part).map(|value| format!("{kind} {name} {part} {value}")));
        }
    }
    facts
}
