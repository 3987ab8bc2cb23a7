//! The mailboxes that are being read, so that news of the broker reaches each session, with or without a connection.

use std::sync::Arc;

use leveret_codec::{Exception, ReplyCode};
use parking_lot::Mutex;
use slab::Slab;

use crate::model::names::Name;
use crate::runtime::mailbox::{Event, Mailbox};

/// A session, as far as news needs to know it.
pub(crate) struct Addressee {
    /// `None` for the operator.
    pub(crate) user: Option<Name>,
    pub(crate) vhost: Name,
    pub(crate) mailbox: Arc<Mailbox>,
}

impl Addressee {
    pub(crate) fn is_user(&self, name: &str) -> bool {
        self.user.as_deref() == Some(name)
    }
}

/// Why the broker ends a session.
#[derive(Clone, Copy)]
pub(crate) enum Eviction<'a> {
    Shutdown,
    UserDeleted(&'a str),
    VhostDeleted(&'a str),
}

impl Eviction<'_> {
    pub(crate) fn exception(self) -> Exception {
        ReplyCode::ConnectionForced.because(match self {
            Self::Shutdown => "broker forced connection closure with reason 'shutdown'".into(),
            Self::UserDeleted(name) => format!("user '{name}' is deleted"),
            Self::VhostDeleted(name) => format!("vhost '{name}' is deleted"),
        })
    }

    fn concerns(self, addressee: &Addressee) -> bool {
        match self {
            Self::Shutdown => true,
            Self::UserDeleted(name) => addressee.is_user(name),
            Self::VhostDeleted(name) => *addressee.vhost == *name,
        }
    }
}

#[derive(Default)]
pub(crate) struct Mailboxes(Mutex<Slab<Addressee>>);

/// Dropping it takes the mailbox off the list.
pub(crate) struct Listed {
    mailboxes: Arc<Mailboxes>,
    key: usize,
}

impl Mailboxes {
    pub(crate) fn add(self: &Arc<Self>, addressee: Addressee) -> Listed {
        Listed { mailboxes: self.clone(), key: self.0.lock().insert(addressee) }
    }

    pub(crate) fn notify(&self, is_chosen: impl Fn(&Addressee) -> bool, event: impl Fn() -> Event) {
        let chosen: Vec<_> =
            self.0.lock().iter().filter(|(_, own)| is_chosen(own)).map(|(_, own)| own.mailbox.clone()).collect();
        for mailbox in chosen {
            mailbox.notify(event());
        }
    }

    pub(crate) fn evict(&self, eviction: Eviction<'_>) {
        self.notify(|addressee| eviction.concerns(addressee), || Event::Close(eviction.exception()));
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.mailboxes.0.lock().remove(self.key);
    }
}
