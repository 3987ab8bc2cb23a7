//! What every vhost and queue of a broker shares.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use leveret_codec::Exception;
use leveret_store::{Charge, MemoryUse, Store};

use crate::model::config::Config;
use crate::model::names::refusal;
use crate::runtime::time::{Clock, Timers};
use crate::runtime::totals::{Churn, Deaths, LimitedCount};

pub(crate) struct Context {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) timers: Arc<Timers>,
    pub(crate) config: Config,
    pub(crate) churn: Churn,
    pub(crate) deaths: Arc<Deaths>,
    pub(crate) queues: LimitedCount,
    pub(crate) exchanges: LimitedCount,
    pub(crate) channels: LimitedCount,
    is_stopping: AtomicBool,
}

impl Context {
    pub(crate) fn new(store: Store, config: Config, clock: Clock) -> Self {
        Self {
            store,
            timers: Arc::new(Timers::new(clock.clone())),
            clock,
            config,
            churn: Churn::default(),
            deaths: Arc::default(),
            queues: LimitedCount::default(),
            exchanges: LimitedCount::default(),
            channels: LimitedCount::default(),
            is_stopping: false.into(),
        }
    }

    /// Charges for something that lasts, or refuses it.
    pub(crate) fn charge(&self, purpose: MemoryUse, bytes: usize) -> Result<Charge, Exception> {
        self.store.account().try_charge(purpose, bytes).map_err(|error| refusal(error.to_string()))
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    pub(crate) fn begin_stopping(&self) {
        self.is_stopping.store(true, SeqCst);
    }
}
