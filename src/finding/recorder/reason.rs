//! Why a loop is not refused, in words.

use humantime::format_duration;

use crate::{
    detect::{Shape, Spared},
    enforce::{Ruling, UndoLimit, Why},
    finding::model::Loop,
    policy::Thresholds,
    text::{counted, rate},
};

/// The reason that the latest `ruling` on a write of `user` gives, where the action does not say it all.
pub fn reason(ruling: Ruling, user: &str, found: &Loop, thresholds: &Thresholds) -> Option<String> {
    let why = match ruling {
        Ruling::Allow(why) => why,
        Ruling::Probe => {
            return Some(format!("a write of {user} was let through, and the loop did not go on"));
        }
        Ruling::Reject(_) => return Some(format!("{user} is no longer trying")),
    };
    Some(match why {
        Why::NoFight | Why::Allowed | Why::Keeper | Why::Retried | Why::OtherChange => return None,
        Why::AllAreKeepers => "the named keeper covers every writer".into(),
        Why::Spared(Spared::Person | Spared::SystemUser) => {
            format!("{user} is not a service account")
        }
        Why::Spared(Spared::Rising) => format!("{user} raises a counter or a time"),
        Why::Spared(Spared::RequiresKeeper) => {
            format!("{user} is refused only once someone has named the keeper")
        }
        Why::Spared(Spared::Deletes) => format!("{user} deletes the object when it is refused"),
        Why::PasserBy => format!("{user} has hardly taken part"),
        Why::KeeperIsGone => "the keeper no longer undoes the other writer".into(),
        Why::Status => format!("{user} writes the status, which is never refused"),
        Why::DrivenByTimers => "timers drive it, and not the other side's writes".into(),
        Why::Within(limit) => shortfall(limit, found, thresholds),
    })
}

/// Such as "12 undos a minute; the limit is 60".
fn shortfall(limit: UndoLimit, found: &Loop, thresholds: &Thresholds) -> String {
    let seen = found.rates.writes_per_minute;
    let on_one = limit.per_second * 60.0;
    let many = UndoLimit::many_objects(thresholds);
    let in_all = many.per_second * 60.0;
    let is_wide = found.shape == Shape::Fight && found.object_count > 1;
    let objects = counted(found.object_count, "object");
    if seen >= on_one * found.object_count as f64 {
        return format!("it has not been over its limit for {}", format_duration(limit.lasting));
    }
    if is_wide && seen >= in_all {
        let lasting = format_duration(many.lasting);
        return format!("over {objects}, it has not been over its limit for {lasting}");
    }
    let has_new_values =
        found.shape == Shape::Fight && limit != UndoLimit::repeated_values(thresholds);
    let values = if has_new_values { ", with new values" } else { "" };
    let [seen, on_one, in_all] = [seen, on_one, in_all].map(rate);
    if found.object_count <= 1 {
        return format!("{seen} undos a minute{values}; the limit is {on_one}");
    }
    let total = if is_wide { format!(", or {in_all} in all") } else { String::new() };
    format!("{seen} undos a minute over {objects}{values}; the limit is {on_one} on one{total}")
}
