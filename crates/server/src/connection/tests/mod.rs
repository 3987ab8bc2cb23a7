//! The channel protocol, frame by frame.

mod bounds;
mod channels;
mod consuming;
mod harness;
mod publishing;
