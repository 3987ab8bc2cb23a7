use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::*;

#[test]
fn a_turn_is_spent_by_its_own_work_and_nothing_is_outside_one() {
    spend(1_000_000);
    assert!(!is_spent());
    let turn = Turn::begin(Duration::ZERO);
    spend(STEPS_PER_LOOK as usize - 1);
    assert!(!is_spent());
    spend(1);
    assert!(is_spent());
    drop(turn);
    assert!(!is_spent());
}

/// The other task could never run if the first kept the only worker.
#[test]
fn work_that_cannot_stop_leaves_the_runtime_to_the_others() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let endless = runtime.spawn(in_turns(async {
        let has_run = Arc::new(AtomicBool::new(false));
        let flag = has_run.clone();
        tokio::spawn(async move { flag.store(true, SeqCst) });
        (0..u32::MAX).any(|_| {
            spend(1);
            has_run.load(SeqCst)
        })
    }));
    assert!(runtime.block_on(endless).unwrap());
}

#[test]
fn a_crowded_lane_holds_back_long_turns_first_and_no_other_lane() {
    let lane = Arc::new(Lane::default());
    let is_admitted = |was_aside| lane.admits(was_aside, Waker::noop());
    while is_admitted(true) {
        lane.enter();
    }
    assert!(is_admitted(false));
    while is_admitted(false) {
        lane.enter();
    }
    assert!(Lane::default().admits(true, Waker::noop()));

    lane.leave();
    let turn = Turn::begin(Duration::ZERO);
    act_in(&lane);
    aside(|| assert!(!is_admitted(false)));
    drop(turn);
    assert!(is_admitted(false));
}

#[test]
fn the_timers_get_a_third_of_the_time_beside_hundreds_of_busy_connections() {
    let load = Load::default();
    let mut busy = Vec::new();
    for count in 1..=512 {
        busy.push(load.add());
        assert!(2 * load.timer_turn() + Duration::from_nanos(1) >= count * load.connection_turn(), "{count}");
    }
}
