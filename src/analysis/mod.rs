//! What is worked out from a stream of observations: loops, load, and whether writes have stopped.

pub mod history;
pub mod load;
pub mod quiet;
pub mod replay;
pub mod report;
pub mod scan;
pub mod tables;
pub mod timing;
pub mod watch;
