//! A loop in words, for the terminal, the log and Events.

use super::model::{Action, Loop};
use crate::{
    detect::Shape,
    text::{counted, listed, printable},
};

impl Loop {
    /// The loop in one sentence, without a full stop.
    pub fn headline(&self) -> String {
        let writers = listed(self.writers.iter().map(|writer| match &writer.pods[..] {
            [] => writer.user.clone(),
            pods => format!("{} (pod {})", writer.user, pods.join(", ")),
        }));
        let fields =
            if self.fields.is_empty() { "unknown fields".into() } else { listed(&self.fields) };
        let objects = match &self.sample_objects[..] {
            [only] if self.object_count <= 1 => only.to_string(),
            [first, ..] => format!("{}, such as {first}", counted(self.object_count, "object")),
            [] => counted(self.object_count, "object"),
        };
        let s = if self.writers.len() == 1 { "s" } else { "" };
        let sentence = match self.shape {
            Shape::Fight if self.writers.len() == 1 => {
                format!("{writers} keeps undoing an unseen writer over {fields} in {objects}")
            }
            Shape::Fight if self.fields.is_empty() => {
                format!("{writers} take turns to write {objects}")
            }
            Shape::Fight => format!("{writers} undo each other over {fields} in {objects}"),
            Shape::SelfFight => format!("{writers} undoes itself over {fields} in {objects}"),
            Shape::Churn => format!("{writers} keep{s} rewriting {fields} in {objects}"),
            Shape::Recreate => format!("{writers} keep{s} deleting and creating {objects}"),
            Shape::NoOp => format!("{writers} keep{s} sending unchanged updates of {objects}"),
        };
        printable(&sentence).into_owned()
    }

    /// What the guard does about it, without a full stop.
    pub fn stance(&self) -> String {
        let keeper =
            self.keeper.as_ref().map(|keeper| keeper.party.to_string()).unwrap_or_default();
        let because = self.reason.as_ref().map(|why| format!(", not refused: {why}"));
        let sentence = match self.action {
            Action::Refusing => format!("refusing every side but the keeper, {keeper}"),
            Action::WouldRefuse => {
                format!("enforce would refuse every side but the keeper, {keeper}")
            }
            Action::Dismissed => "dismissed: a writer moves on from its own value".into(),
            Action::Allowed => "allowed by an operator".into(),
            Action::Paused => "reported; an operator has paused the guard".into(),
            action => format!("{action}{}", because.unwrap_or_default()),
        };
        printable(&sentence).into_owned()
    }
}
