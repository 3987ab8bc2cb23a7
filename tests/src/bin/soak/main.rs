//! Runs a broker under a memory cap with many connections, churn, bad clients and heavy loads beside checked traffic.

mod cgroup;
mod clients;
mod heavy;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use leveret_tests::{Broker, Bystander, Client, Delays, MIB, Site, TRANSIENT, body, wait_until};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::cgroup::Cgroup;
use crate::clients::{EXCHANGE, FLOWING, STEPS_PER_SECOND, STUCK};

const SAMPLES: u32 = 40;
/// The heavy loads take this share of the time. The rest shows that memory goes back, and then stays flat.
const HEAVY_PERCENT: u32 = 80;
/// How far the mean memory of the last tenth may lie above that of the one before.
const TOLERANCE_BYTES: u64 = 4 * MIB;

/// The promised bounds are for one operation at a time. Here a hundred clients can want the one core at once, so one of
/// the bystander's waits in this many may pass them, though never [`LONGEST_WAITS`].
const WAITS_PER_LATE_ONE: u64 = 200;
const LONGEST_WAITS: Delays =
    Delays { round_trip: Duration::from_millis(500), timer: Duration::from_secs(1), ..Delays::BOUNDS };

/// Fails if a message is lost, a connection is dropped, a bystander is held up, or memory is not flat.
#[derive(Parser)]
struct Options {
    #[arg(long, env = "LEVERET_BINARY", default_value = "target/release/leveret")]
    binary: PathBuf,
    #[arg(long, default_value_t = 600)]
    seconds: u32,
    /// Connections that stay open and idle
    #[arg(long, default_value_t = 5000)]
    connections: usize,
    /// Consumers that never read
    #[arg(long, default_value_t = 20)]
    stuck_consumers: usize,
    /// How many heavy loads run at a time
    #[arg(long, default_value_t = 2)]
    heavy_loads: u64,
    /// Chooses the heavy loads [default: a random one]
    #[arg(long)]
    seed: Option<u32>,
    /// Confirmed messages a second
    #[arg(long, default_value_t = 1000)]
    rate: u32,
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u32).range(body::MIN_BYTES as i64..))]
    body_bytes: u32,
    #[arg(long, default_value_t = 256)]
    cap_mib: u32,
    /// A control group whose children have the memory controller [default: this process's own]
    #[arg(long, value_name = "DIR")]
    cgroup_parent: Option<PathBuf>,
    /// Run only the heavy loads whose names contain one of these words
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
}

fn main() -> ExitCode {
    let Err(error) = run(Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("soak: {error}");
    ExitCode::FAILURE
}

fn run(options: Options) -> Result<(), Box<dyn Error>> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let cgroup = Cgroup::create(options.cgroup_parent.clone(), u64::from(options.cap_mib) * MIB)
        .map_err(|error| format!("{error}; run as root, or name a group of yours with --cgroup-parent"))?;
    let mut broker = Broker::new(&options.binary);
    broker.launcher = cgroup.launcher();
    // On more cores, what the others do meanwhile would count as the bystander's delay.
    broker.confine_to_one_core();
    let mut client = broker.start();
    for queue in [FLOWING, STUCK] {
        client.declare(queue)?;
        client.bind(queue, EXCHANGE, "")?;
    }
    let connect = |count| (0..count).map(|_| Client::connect(broker.port)).collect::<Result<Vec<_>, _>>();
    let mut idle = connect(options.connections)?;
    let mut stuck = connect(options.stuck_consumers)?;
    stuck.iter_mut().try_for_each(|consumer| consumer.consume(STUCK, 0))?;

    let bystander = Bystander::start(&broker, &TRANSIENT)?;
    let (published, samples) = apply_load(&broker, &options)?;
    let waits = bystander.finish()?;
    println!("the bystander: {waits:.1?}");

    idle.iter_mut().try_for_each(|client| client.ready_count(FLOWING).map(drop))?;
    drop(stuck);
    wait_until("the stuck queue is whole again", || client.ready_count(STUCK).unwrap() == published);
    client.consume(STUCK, 1000)?;
    client.expect(0..published)?;
    assert_eq!((client.ready_count(STUCK)?, client.ready_count(FLOWING)?), (0, 0), "messages were invented");
    println!("both queues gave every message, intact and in order; all {} idle connections answer", idle.len());
    println!("peak memory {:.1} MiB", mebibytes(broker.peak_memory_bytes()));
    drop((idle, client));
    broker.stop();

    let means: Vec<_> =
        samples.chunks(SAMPLES as usize / 10).map(|tenth| tenth.iter().sum::<u64>() / tenth.len() as u64).collect();
    println!("mean memory by tenth {:.1?} MiB", means.iter().copied().map(mebibytes).collect::<Vec<_>>());
    if means[9] > means[8] + TOLERANCE_BYTES {
        return Err("memory is not flat".into());
    }
    if waits.late > waits.count / WAITS_PER_LATE_ONE || !waits.longest.are_within(LONGEST_WAITS) {
        return Err("the bystander was held up".into());
    }
    Ok(())
}

/// Returns how many messages were confirmed, and the broker's memory over time.
fn apply_load(broker: &Broker, options: &Options) -> std::io::Result<(u64, Vec<u64>)> {
    let port = broker.port;
    let start = Instant::now();
    let duration = Duration::from_secs(options.seconds.into());
    let until = start + duration;
    let batch = options.rate.div_ceil(STEPS_PER_SECOND).into();
    let body_bytes = options.body_bytes as usize;
    let threads = [
        thread::spawn(move || clients::traffic(port, until, batch, body_bytes)),
        thread::spawn(move || clients::churn(port, until)),
        thread::spawn(move || clients::broken_frames(port, until)),
    ];
    let seed = u64::from(options.seed.unwrap_or_else(|| fastrand::u32(..)));
    println!("--seed {seed}");
    let site = Site::create(broker, "samples")?;
    let (samples, loads) = thread::scope(|scope| {
        let until = start + duration * HEAVY_PERCENT / 100;
        let run = |number| {
            scope.spawn(move || {
                heavy::run(broker, seed + number, &options.only, until).inspect_err(|error| eprintln!("{error}"))
            })
        };
        let threads = Vec::from_iter((0..options.heavy_loads).map(run));
        let samples = take_samples(broker, &site, start, duration);
        (
            samples,
            threads.into_iter().map(|thread| thread.join().expect("a load's check failed")).sum::<Result<u64, _>>(),
        )
    });
    println!("{} heavy loads", loads?);
    let [published, churned, broken] = threads.map(|thread| thread.join().expect("a client's check failed"));
    let published = published?;
    println!("{published} messages confirmed, {} connections churned, {} broken frames sent", churned?, broken?);
    Ok((published, samples))
}

fn take_samples(broker: &Broker, site: &Site, start: Instant, duration: Duration) -> Vec<u64> {
    println!("seconds  memory MiB  disk MiB  open files  largest uses");
    let take = |sample| {
        thread::sleep((duration * sample / SAMPLES).saturating_sub(start.elapsed()));
        let memory = broker.memory_bytes();
        let disk = broker.disk_bytes("") / MIB;
        let files = broker.open_files();
        println!(
            "{:7}  {:10.1}  {disk:8}  {files:10}  {}",
            start.elapsed().as_secs(),
            mebibytes(memory),
            largest_uses(site)
        );
        memory
    };
    (1..=SAMPLES).map(take).collect()
}

fn largest_uses(site: &Site) -> String {
    let kinds = site.node().map(|mut node| node["memory"].take()).unwrap_or_default();
    let sizes = kinds.as_object().into_iter().flatten().map(|(kind, bytes)| (bytes.as_u64().unwrap_or(0) / MIB, kind));
    let mut sizes = Vec::from_iter(sizes);
    sizes.sort();
    Vec::from_iter(sizes.iter().rev().take(4).map(|(size, kind)| format!("{kind} {size}"))).join(", ")
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / MIB as f64
}
