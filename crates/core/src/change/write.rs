//! The core's input: one write, made from two objects, from two snapshots or from a request alone.

use derive_more::Deref;

use super::{
    field::{self, Change, Effect},
    kinds::is_workload,
    literal::Literal,
    managed::Owner,
    object::{Object, Outline},
    path::{Path, Section},
    request::{
        FieldId, Keys, ObjectId, Operation, Request, Subresource, Version, Writer, WriterId,
    },
    snapshot::Snapshot,
    template::Template,
};
use crate::{
    json::{JsonReader, JsonText},
    time::Time,
};

/// The API server takes no longer name for a field manager.
const MAX_MANAGER: usize = 128;

/// One write to one object, without its values. It may yet be rejected, or lose to another write.
///
/// Making one takes time in proportion to the objects' size, so that is done before any table is
/// locked.
#[derive(Deref)]
pub struct Write<'a> {
    /// Its subresource is `Status` also for a write to the object itself that changes nothing else.
    #[deref]
    pub request: Request<'a>,
    pub time: Time,
    pub object_id: ObjectId,
    pub writer_id: WriterId,
    /// The version of the object that it builds on.
    pub version: Option<Version>,
    /// In the order of their fields. Only an update has any.
    pub changes: Vec<Change<'a>>,
    /// The pod template before and after it, if it changes a workload's.
    pub templates: Option<Box<[Template; 2]>>,
    /// The size of the fields as they would be stored.
    pub bytes: u64,
    /// The policy exempts all of it.
    pub is_exempt: bool,
    pub old: Option<&'a dyn Outline>,
    pub new: Option<&'a dyn Outline>,
}

impl<'a> Write<'a> {
    /// A write of which only the request is known.
    pub fn bare(request: Request<'a>, keys: &Keys, time: Time) -> Self {
        Self::new(request, [None, None], Vec::new(), keys, time)
    }

    /// A write from a source that sends the object before and after it.
    pub fn of_objects(
        request: Request<'a>,
        [old, new]: [Option<&'a Object<'a>>; 2],
        keys: &Keys,
        time: Time,
    ) -> Self {
        let values = |object: &'a Object<'a>| object.values(request.object.resource, keys);
        let changes = old.zip(new).map(|(old, new)| {
            let mut changes = Change::between(values(old), values(new));
            changes
                .extend(field::changes(&old.document(keys).parts(), &new.document(keys).parts()));
            changes
        });
        let outlines = [old, new].map(|object| object.map(|object| object as _));
        let write = Self::new(request, outlines, changes.unwrap_or_default(), keys, time);
        Self { bytes: new.map_or(0, Object::size), ..write }
    }

    /// A write from a source that sends only the object after it.
    pub fn of_snapshots(
        request: Request<'a>,
        [old, new]: [Option<&'a Snapshot<'a>>; 2],
        keys: &Keys,
        time: Time,
    ) -> Self {
        let changes = old.zip(new).map(|(old, new)| {
            let mut changes = Change::between(old.values(), new.values());
            changes.extend(field::changes(&old.parts(), &new.parts()));
            changes
        });
        let outlines = [old, new].map(|snapshot| snapshot.map(|snapshot| snapshot as _));
        Self::new(request, outlines, changes.unwrap_or_default(), keys, time)
    }

    fn new(
        mut request: Request<'a>,
        [old, new]: [Option<&'a dyn Outline>; 2],
        mut changes: Vec<Change<'a>>,
        keys: &Keys,
        time: Time,
    ) -> Self {
        request.object.uid = old.or(new).map_or(request.object.uid, Outline::uid);
        // A write goes to one history. Where it changes more than the status, the rest counts.
        let is_status = |change: &Change<'_>| change.path().is_status();
        if !changes.is_empty() && changes.iter().all(is_status) {
            request.subresource = Subresource::Status;
        }
        let is_all_status =
            request.subresource == Subresource::Status && changes.iter().all(is_status);
        changes.retain(|change| is_all_status || !is_status(change));
        let version = old.and_then(Outline::version);
        if let Some(version) = version {
            mark_stored_version(&mut changes, version, keys);
        }
        let object_id = ObjectId::of(request.object, keys);
        let rolls = is_workload(request.object.resource)
            && changes.iter().any(|change| change.path().is_in_template());
        let templates = || Some(Box::new([old?.template(keys)?, new?.template(keys)?]));
        Self {
            request,
            time,
            object_id: if is_all_status { object_id.status() } else { object_id },
            writer_id: WriterId::of(request.writer),
            version: version.map(Version::of),
            changes,
            templates: if rolls { templates() } else { None },
            bytes: 0,
            is_exempt: false,
            old,
            new,
        }
    }

    /// The old object and the new one, where there are such.
    pub fn outlines(&self) -> impl Iterator<Item = &'a dyn Outline> + use<'a> {
        self.old.into_iter().chain(self.new)
    }

    /// Whether it is an update of an object that will live on. No other write is ever rejected.
    pub fn is_live_update(&self) -> bool {
        self.operation == Operation::Update && !self.outlines().any(Outline::is_being_deleted)
    }

    /// The fields that it changes. Where none is known, a write to `/status` still changes
    /// `status`.
    pub fn paths(&self) -> impl Iterator<Item = Path<'_>> {
        let status = (self.subresource == Subresource::Status && self.changes.is_empty())
            .then(|| Path::parse("status"));
        self.changes.iter().map(|change| change.path()).chain(status)
    }

    /// The changes that the policy does not exempt, each with its place in `changes`.
    pub fn guarded(&self) -> impl Iterator<Item = (usize, &Change<'a>)> + Clone {
        self.changes.iter().enumerate().filter(|(_, change)| !change.is_exempt)
    }

    /// The manager to which the API server has credited its first change that leaves a value. For a
    /// request that names none, that is the start of its user agent.
    pub fn credited_manager(&self) -> Option<String> {
        let change = self.changes.iter().find(|change| !change.to.is_absent())?;
        let manager = self.new?.owner(change.path())?.manager()?;
        (manager.len() <= MAX_MANAGER).then(|| manager.0.into_owned())
    }

    /// Whether `managedFields` says that this writer made the object, or gave it its owners.
    pub fn is_by_its_maker(&self) -> bool {
        let maker = self.new.and_then(Outline::maker).and_then(|entry| entry.manager());
        let manager = self.writer.manager().map(Into::into).or_else(|| self.credited_manager());
        maker.is_some_and(|maker| manager.is_some_and(|manager: String| *maker == *manager))
    }

    pub fn sign(&mut self, writer: Writer<'a>) {
        self.request.writer = writer;
        self.writer_id = WriterId::of(writer);
    }

    /// Takes an update that was stored, and whose metadata shows no change, to have put a new value
    /// into the data.
    pub fn assume_hidden_change(&mut self, keys: &Keys) {
        if let [Some(old), Some(new)] = [self.old, self.new].map(|object| object?.version()) {
            // In quotes, they are no counter that rises.
            self.assume_change(HIDDEN, [&format!("'{old}'"), &format!("'{new}'")], keys);
        }
    }

    /// Adds a change whose values are made up.
    pub fn assume_change(&mut self, path: Path<'a>, values: [&str; 2], keys: &Keys) {
        let [from, to] = values.map(|text| Some(Literal::json(text, keys)));
        self.changes.push(Change::new(path.section, path.key.into(), from, to));
    }
}

/// Finds the changes that store `version`. A value that has gone up by one may be a counter that
/// happens to equal it.
fn mark_stored_version(changes: &mut [Change<'_>], version: &str, keys: &Keys) {
    let as_value = keys.fingerprint(version);
    for change in changes.iter_mut().filter(|change| change.to == as_value) {
        let one_less = version.parse::<u64>().unwrap_or(0).wrapping_sub(1);
        change.stores_old_version = change.from != keys.fingerprint(&one_less.to_string());
    }
}

/// Some fields, in eight bytes. One field in 64 is taken for another.
#[derive(Clone, Copy, Default)]
pub struct FieldSet(u64);

impl FieldSet {
    pub fn add(&mut self, field: FieldId) {
        self.0 |= field.bit();
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn common(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// The changes of one write whose owners are looked up. Each costs a pass over `managedFields`.
const CHANGES_LOOKED_UP: usize = 8;

impl<'a> Object<'a> {
    /// Reads a Secret that was sent as metadata only. `managedFields` lists its keys, and each
    /// key's manager stands in for its value. That shows a key as it comes, goes or changes hands.
    pub fn of_metadata(json: &'a str) -> Option<Self> {
        let object = Self::parse(json, "secrets", Subresource::Object)?;
        let mut data = Vec::new();
        for owner in object.owners() {
            let Some(keys) = owner.at(HIDDEN) else { continue };
            let manager = owner.manager().unwrap_or_default();
            let read = JsonReader::new(keys).map(|name, value| {
                let key = name.strip_prefix("f:").map(|key| JsonText(key.to_owned().into()));
                data.extend(key.map(|key| (key, manager.clone())));
                value.skip()
            });
            read.ok()?;
        }
        Some(object.with_data(data.into()))
    }

    pub fn managers(&self) -> impl Iterator<Item = JsonText<'a>> + use<'a> {
        self.owners().into_iter().filter_map(|owner| owner.manager())
    }

    /// The field manager of the `write` that left this object.
    ///
    /// A writer takes over each field that it sets. Whoever only removes fields leaves no trace.
    pub fn author_of(&self, write: &Write<'_>) -> Option<JsonText<'_>> {
        let is_removal = |change: &Change<'_>| {
            change.to.is_absent()
                || change.path().section.is_list() && change.effect == Effect::RemovesItems
        };
        let owners = match write.operation {
            Operation::Delete => Vec::new(),
            Operation::Create => self.owners(),
            Operation::Update => {
                let set = write.changes.iter().filter(|change| !is_removal(change));
                set.take(CHANGES_LOOKED_UP).filter_map(|it| self.setter(it.path())).collect()
            }
        };
        Owner::latest(owners)?.manager()
    }

    fn setter(&self, path: Path<'_>) -> Option<Owner<'_>> {
        self.owner(path).or_else(|| {
            Owner::latest(self.owners().into_iter().filter(|owner| owner.has_whole_parent(path)))
        })
    }
}

/// Stands for whichever keys have changed in a Secret whose data was not sent.
const HIDDEN: Path<'static> = Path { section: Section::Root, key: "data" };
