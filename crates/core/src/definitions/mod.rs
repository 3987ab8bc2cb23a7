//! Checking and making many definitions together. Import, `apply` and their dry runs all take this one path:
//!
//! 1. The caller reads a file into a [`Wanted`](wanted::Wanted).
//! 2. [`Plan::new`](plan::Plan::new) checks each entry against the broker and against the entries before it, with the
//!    rules that a declare uses, and works out the steps. It changes nothing, so a dry run ends here.
//! 3. [`Plan::carry_out`](plan::Plan::carry_out) takes the steps in order.
//!
//! [`Mode`](wanted::Mode) lists the ways in which an import and an `apply` differ.

pub mod changes;
mod check;
mod describe;
mod dry_run;
pub mod plan;
pub mod report;
pub mod shown;
mod steps;
pub mod wanted;
