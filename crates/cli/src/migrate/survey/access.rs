//! Whether the run may read what it must, and whether anyone would gain access by it.

use std::collections::BTreeSet;

use leveret_core::model::pattern::Pattern;
use serde_json::Value;

use super::{Pair, Survey};
use crate::Failure;
use crate::json::{each, text};
use crate::migrate::report::Finding::{Change, Obstacle};
use crate::migrate::report::Report;
use crate::migrate::temporary_user::is_temporary;

fn is_administrator(user: &Value) -> bool {
    each(&user["tags"]).any(|tag| tag == "administrator")
}

impl Survey<'_> {
    pub(super) fn check_access(&self, pairs: &[Pair], report: &mut Report) -> Result<(), Failure> {
        self.check_namesakes(report);
        self.report_other_readers(pairs, report);
        self.check_own_rights(pairs, report)
    }

    /// Permissions go by name, and a user of the target may share no more than its name with one of the source.
    /// An administrator gains nothing, as it can grant itself any permission.
    fn check_namesakes(&self, report: &mut Report) {
        for user in each(&self.existing["users"]).filter(|user| !is_administrator(user)) {
            let name = &user["name"];
            let is_other =
                |namesake: &Value| namesake["name"] == *name && namesake["password_hash"] != user["password_hash"];
            let gained = each(&self.additions["permissions"]).find(|permission| permission["user"] == *name);
            if let Some(gained) = gained.filter(|_| each(&self.original["users"]).any(is_other)) {
                let vhost = &gained["vhost"];
                let line = format!(
                    "user {name} has a password of its own at the target, and would gain the source's permissions in \
                     {vhost}: delete it there, or give it those permissions yourself"
                );
                report.add(Obstacle, line);
            }
        }
    }

    fn report_other_readers(&self, pairs: &[Pair], report: &mut Report) {
        let vhosts = BTreeSet::from_iter(pairs.iter().map(|pair| pair.queue.vhost.as_str()));
        for permission in each(&self.existing["permissions"]) {
            let user = text(&permission["user"]);
            let vhost = text(&permission["vhost"]);
            let is_same = |at_source: &Value| at_source["user"] == user && at_source["vhost"] == vhost;
            if vhosts.contains(vhost) && !is_temporary(user) && !each(&self.original["permissions"]).any(is_same) {
                report.add(Change, format!("user {user:?} has permissions in {vhost:?} at the target only"));
            }
        }
    }

    /// A user whom the definitions do not list is authorised by something else, which cannot be asked.
    fn check_own_rights(&self, pairs: &[Pair], report: &mut Report) -> Result<(), Failure> {
        let user = &self.source.get("/api/whoami")?["name"];
        for permission in each(&self.original["permissions"]).filter(|permission| permission["user"] == *user) {
            // An empty pattern in a permission matches nothing.
            let read = Some(text(&permission["read"])).filter(|read| !read.is_empty()).unwrap_or("^$");
            let Ok(readable) = Pattern::new(read) else { continue };
            for Pair { queue, .. } in pairs {
                if permission["vhost"] == queue.vhost && !readable.matches(&queue.name) {
                    report.add(Obstacle, format!("user {user} may not read {queue} at the source"));
                }
            }
        }
        Ok(())
    }
}
