//! Read-only access to an API server, for the commands that need nothing installed.

pub mod api;
pub mod discovery;
