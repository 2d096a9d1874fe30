//! What makes a loop the loop that it is.

use smallvec::SmallVec;

use crate::{
    detect::shapes::Shape,
    write::{AccountId, FieldId},
};

/// How many fields a loop has at most. It bounds the size of a WriteLoop.
pub const MAX_FIELDS: usize = 8;

const MAX_ACCOUNTS: usize = 16;

#[derive(Clone, Debug)]
pub struct LoopKey {
    shape: Shape,
    fields: SmallVec<[FieldId; 4]>,
    accounts: SmallVec<[AccountId; 4]>,
}

impl LoopKey {
    pub fn new(
        shape: Shape,
        fields: impl IntoIterator<Item = FieldId>,
        accounts: impl IntoIterator<Item = AccountId>,
    ) -> Self {
        let mut key = Self { shape, fields: SmallVec::new(), accounts: SmallVec::new() };
        fields.into_iter().for_each(|field| _ = key.add_field(field));
        accounts.into_iter().for_each(|account| key.add_account(account));
        key
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn fields(&self) -> &[FieldId] {
        &self.fields
    }

    pub fn accounts(&self) -> &[AccountId] {
        &self.accounts
    }

    /// Says whether the field is new to the key.
    pub fn add_field(&mut self, field: FieldId) -> bool {
        let is_new = self.fields.len() < MAX_FIELDS && !self.fields.contains(&field);
        self.fields.extend(is_new.then_some(field));
        is_new
    }

    pub fn add_account(&mut self, account: AccountId) {
        if self.accounts.len() < MAX_ACCOUNTS && !self.accounts.contains(&account) {
            self.accounts.push(account);
        }
    }
}
