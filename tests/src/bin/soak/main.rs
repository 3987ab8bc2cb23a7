//! Runs a broker under a memory cap with many connections, churn and bad clients beside checked traffic.

mod cgroup;
mod clients;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use leveret_tests::{Broker, Client, MIB, body, wait_until};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::cgroup::Cgroup;
use crate::clients::{EXCHANGE, FLOWING, STEPS_PER_SECOND, STUCK};

const SAMPLES: u32 = 40;
/// How far the last quarter's mean memory may lie above the third's.
const TOLERANCE_BYTES: u64 = 4 * MIB;

/// Fails if a message is lost, a connection is dropped, or memory is not flat.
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
    let mut client = broker.start();
    for queue in [FLOWING, STUCK] {
        client.declare(queue)?;
        client.bind(queue, EXCHANGE, "")?;
    }
    let connect = |count| (0..count).map(|_| Client::connect(broker.port)).collect::<Result<Vec<_>, _>>();
    let mut idle = connect(options.connections)?;
    let mut stuck = connect(options.stuck_consumers)?;
    stuck.iter_mut().try_for_each(|consumer| consumer.consume(STUCK, 0))?;

    let (published, samples) = apply_load(&broker, &options)?;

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

    let means: Vec<_> = samples
        .chunks(SAMPLES as usize / 4)
        .map(|quarter| quarter.iter().sum::<u64>() / quarter.len() as u64)
        .collect();
    println!("mean memory by quarter {:.1?} MiB", means.iter().copied().map(mebibytes).collect::<Vec<_>>());
    if means[3] > means[2] + TOLERANCE_BYTES {
        return Err("memory is not flat".into());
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
    println!("seconds  memory MiB  disk MiB  open files");
    let mut samples = Vec::new();
    for sample in 1..=SAMPLES {
        thread::sleep((duration * sample / SAMPLES).saturating_sub(start.elapsed()));
        let memory = broker.memory_bytes();
        let disk = broker.disk_bytes("") / MIB;
        let files = broker.open_files();
        println!("{:7}  {:10.1}  {disk:8}  {files:10}", start.elapsed().as_secs(), mebibytes(memory));
        samples.push(memory);
    }
    let [published, churned, broken] = threads.map(|thread| thread.join().expect("a client's check failed"));
    let published = published?;
    println!("{published} messages confirmed, {} connections churned, {} broken frames sent", churned?, broken?);
    Ok((published, samples))
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / MIB as f64
}
