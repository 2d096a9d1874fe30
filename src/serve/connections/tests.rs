use std::sync::LazyLock;

use futures::FutureExt;

use super::*;

fn at(seconds: u64) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + Duration::from_secs(seconds)
}

fn used(connections: &Arc<Connections>, seconds: u64) -> Slot {
    let slot = connections.open(at(seconds));
    slot.note_request(at(seconds));
    slot
}

fn closed(slots: &[Slot]) -> Vec<bool> {
    slots.iter().map(|slot| slot.closed().now_or_never().is_some()).collect()
}

#[test]
fn a_silent_connection_gets_ten_seconds_and_an_idle_one_outlasts_the_api_servers_ninety() {
    let connections = Connections::new(8);
    let slots = [connections.open(at(0)), used(&connections, 0), used(&connections, 0)];
    assert_eq!(connections.close_expired(at(9)), 0);
    assert_eq!(connections.close_expired(at(10)), 1);
    assert_eq!(connections.close_expired(at(91)), 0);
    slots[2].note_request(at(95));
    assert_eq!(connections.close_expired(at(100)), 1);
    assert_eq!(closed(&slots), [true, true, false]);
}

#[test]
fn a_flood_of_silent_connections_pushes_out_its_own_kind() {
    let connections = Connections::new(3);
    let slots = [used(&connections, 0), connections.open(at(1)), connections.open(at(2))];
    assert!(connections.is_full());
    assert!(connections.evict(at(3), Duration::ZERO));
    assert_eq!(closed(&slots), [false, true, false]);
    assert!(!connections.is_full());
}

#[test]
fn idle_connections_make_way_for_one_in_mid_handshake() {
    let connections = Connections::new(3);
    let slots = [used(&connections, 1), used(&connections, 0), connections.open(at(2))];
    assert!(connections.evict(at(2), Duration::ZERO));
    assert_eq!(closed(&slots), [false, true, false]);
}

#[test]
fn a_connection_that_was_just_used_can_be_spared() {
    let connections = Connections::new(1);
    let slot = used(&connections, 5);
    assert!(!connections.evict(at(5), Duration::from_secs(1)));
    drop(slot);
    assert_eq!(connections.count(), 0);
}
