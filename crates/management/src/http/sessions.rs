//! The console's logins. A session is an unguessable cookie, so the browser need not keep the password.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use leveret_core::access::user::User;
use leveret_core::model::names::generate_name;
use leveret_core::model::password::Password;
use leveret_store::{Millis, Timestamp};
use parking_lot::Mutex;

use super::{Call, Reply};
use crate::Peer;

const COOKIE: &str = "leveret_session";
/// Past either bound, the oldest session that it counts is ended.
const MOST_SESSIONS: usize = 4096;
const MOST_FOR_EACH_USER: usize = 32;

struct Session {
    user: Arc<User>,
    /// The password that the session was opened with. Changing it ends the session.
    password: Password,
    expires_at: Timestamp,
}

impl Session {
    fn is_valid(&self, now: Timestamp) -> bool {
        now < self.expires_at && !self.user.identity.is_revoked() && self.user.spec().password == self.password
    }
}

#[derive(Default)]
pub(crate) struct Sessions(Mutex<HashMap<String, Session>>);

fn tokens(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let cookies = headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    cookies.filter_map(|cookie| Some(str::from_utf8(cookie).ok()?.trim().strip_prefix(COOKIE)?.split_once('=')?.1))
}

impl Sessions {
    pub(super) fn user(&self, headers: &HeaderMap, now: Timestamp) -> Option<Arc<User>> {
        tokens(headers).find_map(|token| {
            self.0.lock().get(token).filter(|session| session.is_valid(now)).map(|session| session.user.clone())
        })
    }

    fn open(&self, user: Arc<User>, password: Password, now: Timestamp, lifetime: Millis) -> String {
        let mut sessions = self.0.lock();
        sessions.retain(|_, session| session.is_valid(now));
        let is_own = |session: &Session| Arc::ptr_eq(&session.user, &user);
        let has_too_many = sessions.values().filter(|session| is_own(session)).count() >= MOST_FOR_EACH_USER;
        if has_too_many || sessions.len() >= MOST_SESSIONS {
            let counted = sessions.iter().filter(|(_, session)| !has_too_many || is_own(session));
            if let Some(oldest) = counted.min_by_key(|(_, session)| session.expires_at).map(|(token, _)| token.clone())
            {
                sessions.remove(&oldest);
            }
        }
        let token = generate_name("");
        sessions.insert(token.clone(), Session { user, password, expires_at: now + lifetime });
        token
    }
}

impl Call {
    /// Adds the cookie of a new session to `reply`.
    pub(crate) fn open_session(&self, user: Arc<User>, password: Password, reply: Reply) -> Reply {
        let seconds = self.management.node.session_lifetime.as_secs();
        let lifetime = Millis::new(seconds.saturating_mul(1000));
        let token = self.management.sessions.open(user, password, self.broker().now(), lifetime);
        self.set_cookie(reply, &token, seconds)
    }

    pub(crate) fn close_session(&self, reply: Reply) -> Reply {
        for token in tokens(self.headers()) {
            self.management.sessions.0.lock().remove(token);
        }
        self.set_cookie(reply, "", 0)
    }

    fn set_cookie(&self, reply: Reply, token: &str, seconds: u64) -> Reply {
        let prefix = self.management.node.path_prefix.trim_end_matches('/');
        let secure = if matches!(self.peer, Some(Peer::Network { is_tls: true, .. })) { "; Secure" } else { "" };
        // A browser shares cookies between the ports of a host, so two brokers there need two names.
        let host = self.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let port = host.and_then(|host| host.port_u16()).map(|port| format!("_{port}")).unwrap_or_default();
        let cookie =
            format!("{COOKIE}{port}={token}; Max-Age={seconds}; Path={prefix}/; HttpOnly; SameSite=Strict{secure}");
        reply.with_header(header::SET_COOKIE, &cookie)
    }
}
