//! Tests of the folders working together, on a simulated disk and a virtual clock, with no socket and no thread.

mod bounds;
mod confirms;
mod consuming;
mod credit;
mod dead_letters;
mod delays;
mod dispatch;
mod expiry;
mod harness;
mod key_order;
mod limits;
mod news;
mod restore;
mod retries;
mod transactions;
