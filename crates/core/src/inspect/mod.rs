//! Looking at messages and routes without disturbing them, and repairing what is found.

pub mod browse;
pub mod explain;
pub mod losses;
pub mod why;
