//! Asking where messages have gone, and what holds a queue up.

use leveret_codec::Exception;

use crate::model::names::Kind;
use crate::model::permission::Right;
use crate::queue::diagnosis::{Obstacle, obstacles_in};
use crate::runtime::drops::Dropped;
use crate::session::Session;

/// What holds a queue's messages back. It needs the right to consume.
pub fn diagnose_queue(session: &Session, name: &str) -> Result<Vec<Obstacle>, Exception> {
    session.require(Right::Read, Kind::Queue, name)?;
    let queue = session.vhost.existing_queue(name)?;
    Ok(obstacles_in(&queue, session.broker.alarms.resources().shortage()))
}

/// Newest first: the drops of messages that this session could have received.
pub fn recent_drops(session: &Session) -> Vec<Dropped> {
    session.vhost.drops.recent().into_iter().filter(|dropped| session.may_see_drop(dropped)).collect()
}
