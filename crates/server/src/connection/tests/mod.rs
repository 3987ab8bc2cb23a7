//! The channel protocol, frame by frame.

mod channels;
mod consuming;
mod harness;
mod publishing;
