//! What commands say to people. `page` lays it out as text, Markdown or HTML.

pub mod describe;
pub mod findings;
pub mod junit;
pub mod output;
pub mod overview;
pub mod page;
pub mod quiet;
pub mod report;
pub mod status;
