//! A loop's name.

use crate::{detect::shapes::Shape, write::Path};

/// The length of the readable part, so that a name fits a narrow column.
const MAX_HINT: usize = 16;

/// Such as `fight-ca-crt-3fa2b1`. It is a valid object name, and the same writers and
/// field always give the same one.
pub fn name<'a>(
    shape: Shape,
    paths: &[String],
    users: impl IntoIterator<Item = &'a str>,
) -> String {
    let field = paths.iter().map(|path| Path::parse(path).across_resources()).min();
    let mut users: Vec<_> = users.into_iter().collect();
    users.sort_unstable();
    users.dedup();
    let hint = match field {
        Some(field) => hint(&field.last_key(), '/'),
        None => users.first().map(|user| hint(user, ':')).unwrap_or_default(),
    };
    let identity =
        format!("{}\n{}", field.map(|f| f.to_string()).unwrap_or_default(), users.join("\n"));
    let digest = format!("{:06x}", fnv(&identity) >> 8);
    let parts = [shape.to_string(), hint, digest];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-")
}

/// The readable part of a name, from what follows the last `separator` of a key or a user.
fn hint(source: &str, separator: char) -> String {
    let end = source.rsplit(separator).next().unwrap_or_default();
    let words = end.split(|c: char| !c.is_ascii_alphanumeric());
    let mut hint = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    hint.truncate(MAX_HINT);
    hint.trim_end_matches('-').to_lowercase()
}

/// The name to tell a tenant who knows only these fields and users. If its readable part comes from
/// none of them it may be another tenant's, and is left out: `fight-3fa2b1`.
pub fn name_for_tenant<'a>(
    name: &str,
    shape: Shape,
    fields: impl IntoIterator<Item = Path<'a>>,
    users: impl IntoIterator<Item = &'a str>,
) -> String {
    let rest = name.strip_prefix(&format!("{shape}-"));
    let Some((readable, digest)) = rest.and_then(|rest| rest.rsplit_once('-')) else {
        return name.into();
    };
    let is_own = fields.into_iter().any(|field| hint(&field.last_key(), '/') == readable)
        || users.into_iter().any(|user| hint(user, ':') == readable);
    if is_own { name.into() } else { format!("{shape}-{digest}") }
}

/// Whether `short` is `name` without its readable part.
pub fn is_short_for(short: &str, name: &str) -> bool {
    let (Some((shape, digest)), Some((start, end))) =
        (short.rsplit_once('-'), name.rsplit_once('-'))
    else {
        return false;
    };
    digest == end && start.starts_with(shape)
}

/// FNV-1a, because names are stored: no release or platform may hash them differently.
pub fn fnv(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
