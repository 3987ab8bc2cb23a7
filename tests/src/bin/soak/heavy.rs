//! The heavy loads, which follow one another at random.

use std::io::{Error, Result};
use std::sync::RwLock;
use std::time::Instant;

use leveret_tests::loads::{http, memory, work};
use leveret_tests::{Broker, Site};

use crate::clients::is_refusal;

type Load = fn(&Site) -> Result<()>;

/// Each fits in 256 MiB beside the idle connections, but the definitions of two together may not.
const LOADS: &[(&str, Load)] = &[
    ("workers of large messages", memory::workers_of_large_messages),
    ("publishers of huge messages", memory::publishers_of_huge_messages),
    ("consumers of huge messages", memory::consumers_of_huge_messages),
    ("readers of large messages", memory::readers_of_large_messages),
    ("one huge transaction", memory::one_huge_transaction),
    ("many large transactions", memory::many_large_transactions),
    ("abandoned transactions", memory::abandoned_transactions),
    ("wide fan-out", |site| memory::wide_fan_out(site, 4000)),
    ("late direct replies", memory::late_direct_replies),
    ("mass requeue", |site| memory::mass_requeue(site, 2_000_000)),
    ("unfinished frames", memory::unfinished_frames),
    ("huge publishes over HTTP", http::huge_publishes),
    ("huge gets over HTTP", http::huge_gets),
    ("imports", http::imports),
    ("long lists", http::long_lists),
    ("deep patterns", http::deep_patterns),
    ("busy streams", |site| work::busy_streams(site, 50_000)),
    ("timers that fall due together", |site| work::timers_that_fall_due_together(site, 2000).map(drop)),
    ("costly filters", |site| work::costly_filters(site, 100).map(drop)),
    ("costly searches", |site| work::costly_searches(site, 20).map(drop)),
    ("a backtracking policy", |site| work::backtracking_policy(site, 20).map(drop)),
    ("a policy among many", |site| work::policy_among_many(site, 10_000).map(drop)),
    ("deleting consumers", |site| work::deleting_consumers(site, 40_000).map(drop)),
    ("deleting bindings", |site| work::deleting_bindings(site, 40_000).map(drop)),
    ("closing exclusive queues", |site| work::closing_exclusive_queues(site, 10_000).map(drop)),
    ("replay beside idle readers", |site| work::replay_beside_idle_readers(site, 5000).map(drop)),
];

/// Loads share this, except for one that has to run alone.
static COMPANY: RwLock<()> = RwLock::new(());

/// Returns how many loads it has run.
pub(crate) fn run(broker: &Broker, seed: u64, only: &[String], until: Instant) -> Result<u64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let is_chosen = |name: &str| only.is_empty() || only.iter().any(|word| name.contains(word));
    let loads = Vec::from_iter(LOADS.iter().filter(|(name, _)| is_chosen(name)));
    let mut count = 0;
    while Instant::now() < until {
        let (name, load) = rng.choice(&loads).ok_or_else(|| Error::other("no load has such a name"))?;
        let began = Instant::now();
        run_with_second_try(broker, &format!("load-{seed}-{count}"), *load)
            .map_err(|error| Error::other(format!("{name}: {error}")))?;
        println!("{name}: {:.1?}", began.elapsed());
        count += 1;
    }
    Ok(count)
}

/// Beside another load, this one's definitions may be refused. Alone they must fit, or else the broker has leaked some.
fn run_with_second_try(broker: &Broker, vhost: &str, load: Load) -> Result<()> {
    let in_company = COMPANY.read().map(|_shared| run_in_vhost(broker, vhost, load));
    match in_company.expect("a load's check failed") {
        Err(error) if is_refusal(&error) => {
            println!("to be repeated alone: {error}");
            let _alone = COMPANY.write().expect("a load's check failed");
            run_in_vhost(broker, vhost, load)
        }
        outcome => outcome,
    }
}

fn run_in_vhost(broker: &Broker, vhost: &str, load: Load) -> Result<()> {
    let site = Site::create(broker, vhost)?;
    let outcome = load(&site);
    outcome.and(site.delete())
}
