//! The list of open connections.

use std::sync::Arc;

use dashmap::DashMap;
use leveret_codec::ReplyCode;

use crate::runtime::client::{Client, ClientId};
use crate::runtime::mailbox::Event;

/// Every AMQP connection that has opened a vhost.
#[derive(Default)]
pub struct Clients(DashMap<ClientId, Arc<Client>>);

impl Clients {
    pub(crate) fn insert(&self, client: Arc<Client>) {
        self.0.insert(client.id, client);
    }

    pub(crate) fn remove(&self, id: ClientId) {
        self.0.remove(&id);
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Client>> {
        let mut clients: Vec<_> = self.0.iter().map(|client| client.clone()).collect();
        clients.sort_unstable_by_key(|client| client.id);
        clients
    }

    /// Any one for which `is_it` is true.
    pub fn find(&self, is_it: impl Fn(&Client) -> bool) -> Option<Arc<Client>> {
        self.0.iter().find(|client| is_it(client)).map(|client| client.clone())
    }

    /// Closes the chosen connections with the code 320. Returns how many.
    pub fn close(&self, reason: &str, is_chosen: impl Fn(&Client) -> bool) -> usize {
        let chosen: Vec<_> = self.0.iter().filter(|client| is_chosen(client)).map(|client| client.clone()).collect();
        for client in &chosen {
            client.mailbox.notify(Event::Close(ReplyCode::ConnectionForced.because(reason)));
        }
        chosen.len()
    }
}
