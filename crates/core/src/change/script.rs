//! Writes from a line of text, for the tables of tests beside each rule.
//!
//! `a:x>y b:y>x` is two updates of `data.k`: the account `a` changes it from `x` to `y`, and `b`
//! changes it back. Each builds on the version that the one before it stored.
//!
//! | Text | Meaning |
//! |---|---|
//! | `a/p:x>y` | The pod `p` of the account `a` |
//! | `blue.a:x>y` | The account `a` in the namespace `blue` |
//! | `~admin:x>y` | A person, and no service account |
//! | `a:>y`, `a:x>`, `a:x>_` | From absent, to absent, to empty |
//! | `a:x>y,j=1>2` | The same write also changes `data.j`; `labels.j=` and `finalizers=x+y` work too |
//! | `=a:x>y` | It builds on the same version as the write before it |
//! | `5s`, `25ms` | From here on, this long passes before each write. It starts at a second |
//! | `@2` | From here on, the writes go to another object |

use std::time::Duration;

use serde_json::{Value, json};

use super::{Keys, Object, ObjectRef, Path, Request, Section, Subresource, User, Write, Writer};
use crate::time::{SECOND, Time};

pub const START: Time = Time::from_millis(1_740_823_200_000);

/// Plays scripts on one clock.
pub struct Player {
    pub keys: Keys,
    pub now: Time,
    /// The field manager that made the objects. With one, each account is a manager of its name.
    pub maker: Option<&'static str>,
    step: Duration,
    version: u64,
    object: String,
}

impl Default for Player {
    fn default() -> Self {
        Self {
            keys: Keys::seeded(1),
            now: START,
            maker: None,
            step: SECOND,
            version: 0,
            object: "1".into(),
        }
    }
}

impl Player {
    /// Shows each write of `script` to `visit`, and collects what that gives.
    pub fn play<T>(&mut self, script: &str, mut visit: impl FnMut(Write<'_>) -> T) -> Vec<T> {
        let mut results = Vec::new();
        for word in script.split_whitespace() {
            match (word.strip_prefix('@'), word.split_once(':')) {
                (Some(object), _) => self.object = object.into(),
                (_, Some((writer, changes))) => {
                    results.push(self.write(writer, changes, &mut visit))
                }
                _ => self.step = humantime::parse_duration(word).expect("a duration"),
            }
        }
        results
    }

    fn write<T>(&mut self, writer: &str, changes: &str, visit: impl FnOnce(Write<'_>) -> T) -> T {
        self.now = self.now + self.step;
        self.version += u64::from(!writer.starts_with('='));
        let mut names = writer.trim_start_matches('=').split('/');
        let account = names.next().unwrap();
        let name = match account.strip_prefix('~') {
            Some(person) => person.into(),
            None => {
                let (namespace, account) = account.split_once('.').unwrap_or(("ops", account));
                format!("system:serviceaccount:{namespace}:{account}")
            }
        };
        let manager = self.maker.and(Some(account));
        let texts = [0, 1].map(|side| self.object(changes, side).to_string());
        let objects =
            texts.each_ref().map(|t| Object::parse(t, "configmaps", Subresource::Object).unwrap());
        let request = Request {
            writer: Writer::User(User { name: &name, pod: names.next(), manager, uid: None }),
            ..Request::update(ObjectRef::named("configmaps", "shop", &self.object))
        };
        visit(Write::of_objects(request, objects.each_ref().map(Some), &self.keys, self.now))
    }

    /// The object before the changes, for `side` 0, or after them.
    fn object(&self, changes: &str, side: usize) -> Value {
        let mut object =
            json!({"metadata": {"uid": self.object, "resourceVersion": self.version.to_string()}});
        if let Some(maker) = self.maker {
            object["metadata"]["managedFields"] =
                json!([{"manager": maker, "fieldsV1": {"f:data": {".": {}}}}]);
        }
        for change in changes.split(',') {
            let (name, values) = change.split_once('=').unwrap_or(("k", change));
            let path = Some(Path::parse(name)).filter(|path| path.section != Section::Root);
            let path = path.unwrap_or(Path { section: Section::Data, key: name });
            let value = match values.split('>').nth(side).unwrap_or_default() {
                "" => continue,
                list if path.section.is_list() => list.split('+').collect(),
                "_" => json!(""),
                lines => json!(lines.replace('+', "\n")),
            };
            let steps =
                path.section.path().split('.').chain(Some(path.key).filter(|key| !key.is_empty()));
            *steps.fold(&mut object, |parent, step| &mut parent[step]) = value;
        }
        object
    }
}
