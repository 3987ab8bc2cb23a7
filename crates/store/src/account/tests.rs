use std::task::Poll;

use super::MemoryUse::*;
use super::*;

const MIB: usize = 1 << 20;

fn account() -> Arc<Account> {
    Account::new(256 * MIB)
}

fn granted(claim: &mut Claim) -> Option<Charge> {
    if let Poll::Ready(charge) = claim.poll_granted(Waker::noop()) { Some(charge) } else { None }
}

#[test]
fn each_use_is_listed_at_its_own_number() {
    assert!(MemoryUse::ALL.iter().enumerate().all(|(index, (purpose, _))| *purpose as usize == index));
}

#[test]
fn claims_are_granted_in_order_and_nobody_jumps_the_line() {
    let account = account();
    let deliveries = account.charge(Deliveries, 64 * MIB);
    let mut first = account.claim(LargeMessages, 64 * MIB);
    let mut second = account.claim(LargeMessages, MIB);
    assert!(granted(&mut first).is_none() && account.is_short());

    drop(deliveries);
    assert!(granted(&mut second).is_none() && account.try_charge(LargeMessages, 1).is_err());
    let first = granted(&mut first).unwrap();
    assert_eq!(account.used(LargeMessages), 64 * MIB);
    drop(first);
    assert_eq!(granted(&mut second).unwrap().bytes(), MIB);
    assert!(account.used(LargeMessages) == 0 && !account.is_short());
}

#[test]
fn a_claim_that_is_dropped_holds_nothing_and_nobody() {
    let account = account();
    let held = account.charge(HttpRequests, 16 * MIB);
    let large = account.claim(HttpRequests, 20 * MIB);
    let small = account.claim(HttpRequests, MIB);
    assert_eq!(account.used(HttpRequests), 16 * MIB);
    drop(large);
    assert_eq!(account.used(HttpRequests), 17 * MIB);
    drop((held, small));
    assert!(account.used(HttpRequests) == 0 && !account.is_awaited(HttpRequests));
}

#[test]
fn a_claim_that_is_alone_fits_unless_it_never_could() {
    let account = account();
    assert!(granted(&mut account.claim(Passwords, 60 * MIB)).is_some());
    assert_eq!(
        account.require_possible(Passwords, 65 * MIB).unwrap_err().to_string(),
        "not enough memory: 68157440 bytes do not fit in the share 'passwords' (67108864 bytes) of memory_total"
    );
}

#[test]
fn what_a_client_can_keep_never_takes_all_the_room_for_messages() {
    let account = account();
    let lasting = MemoryUse::ALL.into_iter().filter(|(purpose, _)| purpose.rule() != Rule::InTransit);
    let _charges: Vec<_> = lasting.map(|(purpose, _)| account.charge(purpose, 100 * MIB)).collect();
    assert_eq!(account.limit(LargeMessages), 32 * MIB);
    assert!(granted(&mut account.claim(LargeMessages, 16 * MIB)).is_some());
}

#[test]
fn a_client_can_connect_when_no_more_can_be_defined() {
    let account = account();
    let _definitions = account.try_charge(Definitions, account.limit(Definitions)).unwrap();
    assert!(account.try_charge(Definitions, 1).is_err());
    assert!(account.try_charge(Connections, MIB).is_ok());
    account.note_resident(240 * MIB, true);
    assert!(account.try_charge(HttpWork, MIB).is_err() && account.try_charge(Connections, MIB).is_ok());
}

#[test]
fn what_cannot_move_to_disk_stays_below_the_alarm_in_whatever_order_it_comes() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let account = account();
        let mut uses = [Deduplication, Unacked, SetAside, Definitions, Connections];
        rng.shuffle(&mut uses);
        let _charges = uses.map(|purpose| account.charge(purpose, account.room(purpose)));
        assert!(account.immovable() <= 256 * MIB / 100 * 56, "{uses:?}");
        assert!(uses.iter().all(|purpose| account.is_full(*purpose)), "{uses:?}");
    }
}

#[test]
fn all_uses_together_stay_within_the_memory() {
    let account = account();
    let mut charges = Vec::new();
    for (purpose, _) in MemoryUse::ALL.into_iter().rev() {
        charges.extend(std::iter::from_fn(|| account.try_charge(purpose, MIB).ok()));
    }
    assert!(charges.len() <= 256 * 9 / 10, "{} MiB", charges.len());
    assert!(account.used(Frames) > 0 && account.used(LargeMessages) > 0);
}
