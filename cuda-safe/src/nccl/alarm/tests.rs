//! Each alarm stands for a process, which is stopped for as long as nothing has it listen.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use socket2::{SockFilter, SockRef};

use super::subscription::DYING;
use super::*;

const TOLERANCE: Duration = Duration::from_secs(3);

/// Has the alarms listen until `is_so`, for no longer than `limit`.
fn listen_until(alarms: &mut [Alarm], limit: Duration, is_so: impl Fn(&[Alarm]) -> bool) -> bool {
    let start = Instant::now();
    while !is_so(alarms) && start.elapsed() < limit {
        alarms.iter_mut().for_each(|alarm| _ = alarm.listen());
        thread::sleep(PAUSE);
    }
    is_so(alarms)
}

/// Opens a port in each of the alarms that `ranks` names.
fn open(alarms: &mut [Alarm], ranks: &[usize]) -> Vec<Card> {
    let root = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let cards = Vec::from_iter(ranks.iter().map(|&at| alarms[at].open(root, TOLERANCE).unwrap()));
    let words = Vec::from_iter(cards.iter().map(|card| card.0));
    ranks.iter().zip(&cards).for_each(|(&at, &card)| alarms[at].set_ranks(card, &words).unwrap());
    cards
}

/// It returns as soon as one rank would, so the others must be safe by then.
fn join(alarms: &mut [Alarm], ranks: &[usize]) -> Vec<Card> {
    let cards = open(alarms, ranks);
    let has_settled = |alarms: &[Alarm]| alarms[ranks[0]].ensure_settled(cards[0]).is_ok();
    assert!(listen_until(alarms, 10 * TOLERANCE, has_settled));
    cards
}

/// Each is joined to its next. The cards are those of the first join.
fn chain<const N: usize>() -> ([Alarm; N], Vec<Card>) {
    let mut alarms = [(); N].map(|()| Alarm::default());
    let mut cards = Vec::from_iter((1..N).map(|at| join(&mut alarms, &[at - 1, at])));
    (alarms, cards.remove(0))
}

/// Loses every packet that comes from the port.
fn cut(alarm: &Alarm, port: Card) {
    let keep_nothing = SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0);
    SockRef::from(alarm.subscriptions[&port].socket()).attach_filter(&[keep_nothing]).unwrap();
}

fn mend(alarm: &Alarm, port: Card) {
    SockRef::from(alarm.subscriptions[&port].socket()).detach_filter().unwrap();
}

#[test]
fn a_failure_is_answered_along_a_chain_and_around_a_ring() {
    let (mut alarms, _) = chain::<10>();
    join(&mut alarms, &[9, 0]);
    assert!(alarms.iter().all(|alarm| alarm.subscriptions.len() == 20));
    let ([first, rest @ ..], start) = (alarms, Instant::now());
    thread::scope(|scope| {
        for mut alarm in rest {
            scope.spawn(move || {
                while alarm.listen().is_ok() {
                    assert!(start.elapsed() < 10 * TOLERANCE, "the news never came");
                    thread::sleep(PAUSE);
                }
                assert_eq!(alarm.warn(), []);
            });
        }
        assert_eq!(first.warn(), []);
    });
}

#[test]
fn joins_made_at_once_settle_when_all_are_subscribed_to_all() {
    let mut alarms = [(); 6].map(|()| Alarm::default());
    [[0, 1], [2, 3], [4, 5]].iter().for_each(|pair| _ = join(&mut alarms, pair));
    open(&mut alarms, &[3, 4]);
    join(&mut alarms, &[1, 2]);
    for alarm in &alarms {
        assert_eq!(alarm.silent().count(), 10);
    }
}

#[test]
fn a_failure_gets_past_stopped_processes() {
    let ([first, _second, _third, mut last], _) = chain();
    assert_eq!(first.warn().len(), 5);
    assert!(matches!(last.listen(), Err(NcclError::PeerFailed)));
}

#[test]
fn a_process_that_is_cut_off_knows_it_before_the_warning_ends() {
    let ([first, _second, mut last], cards) = chain();
    cut(&last, cards[0]);
    let address = first.ports[0].address;
    first.warn();
    assert!(matches!(last.listen(), Err(NcclError::Unreachable(at)) if at == address));
}

#[test]
fn a_network_that_comes_back_too_late_for_the_news_breaks_the_subscription() {
    let ([first, mut second], cards) = chain();
    let _forked = first.ports[0].clone_sockets();
    cut(&second, cards[0]);
    thread::scope(|scope| {
        scope.spawn(|| first.warn());
        thread::sleep(2 * LAST_CALL);
        mend(&second, cards[0]);
    });
    assert!(matches!(second.listen(), Err(NcclError::Unreachable(_))));
}

#[test]
fn a_stopped_peer_and_a_short_outage_are_no_failure() {
    let ([_stopped, mut second], cards) = chain();
    // The outage starts just before a probe, which is the worst time.
    thread::sleep(Duration::from_millis(1800));
    cut(&second, cards[0]);
    thread::sleep(TOLERANCE - STALE / 2);
    mend(&second, cards[0]);
    thread::sleep(2 * TOLERANCE);
    second.listen().unwrap();
    assert_eq!(second.subscriptions[&cards[0]].state, State::Healthy);
}

#[test]
fn a_rank_that_leaves_parts_the_processes_on_its_two_sides() {
    let (mut alarms, cards) = chain::<3>();
    let _forked = alarms[1].ports[0].clone_sockets();
    alarms[1].close_unused(|card| card != cards[1]);
    let [first, rest @ ..] = &mut alarms;
    // The first has not heard that yet.
    assert_eq!(mem::take(first).warn(), []);
    rest.iter_mut().for_each(|alarm| alarm.listen().unwrap());
    assert!(rest.iter().all(|alarm| alarm.subscriptions.len() == 2));
}

#[test]
fn a_killed_process_is_no_failure_but_is_a_route_while_it_dies() {
    let ([first, killed, last], _) = chain();
    drop(killed);
    let mut rest = [first, last];
    assert!(listen_until(&mut rest, 10 * DYING, |rest| rest[1].subscriptions.len() == 2));
    rest.iter_mut().for_each(|alarm| alarm.listen().unwrap());

    let ([first, killed, mut last], _) = chain();
    drop(killed);
    last.listen().unwrap();
    first.warn();
    thread::sleep(DYING);
    assert!(matches!(last.listen(), Err(NcclError::PeerFailed)));
}

#[test]
fn a_join_settles_beside_one_whose_other_ranks_have_gone() {
    let ([first, killed, last], _) = chain();
    drop(killed);
    let mut alarms = [first, last, Alarm::default()];
    join(&mut alarms, &[2, 0]);
    assert_eq!(alarms[2].silent().count(), 3);
}

#[test]
fn a_join_that_can_not_settle_names_the_rank_in_the_way() {
    let ([stopped, second], _) = chain();
    let mut alarms = [second, Alarm::default(), Alarm::default()];
    let cards = open(&mut alarms, &[0, 1, 2]);
    let (gone, stopped) = (alarms[2].ports.remove(0).address, stopped.ports[0].address);
    let says = |alarm: &Alarm, card, words: &str| {
        alarm.ensure_settled(card).is_err_and(|error| error.to_string().contains(words))
    };
    let refused = format!("can't reach rank 2 at {gone}, as behind a firewall: Connection refused");
    assert!(listen_until(&mut alarms[..2], TOLERANCE, |a| says(&a[0], cards[0], &refused)));
    assert_eq!(alarms[0].ensure_settled(cards[0]).unwrap_err().kind(), io::ErrorKind::Other);

    alarms[..2].iter_mut().for_each(|alarm| alarm.close_unused(|card| !cards.contains(&card)));
    let cards = open(&mut alarms, &[0, 1]);
    let silent = format!("another communicator's rank at {stopped} is stopped");
    assert!(listen_until(&mut alarms[..2], TOLERANCE, |a| says(&a[1], cards[1], &silent)));
    assert_eq!(alarms[1].ensure_settled(cards[1]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

#[test]
fn a_caller_without_the_secret_is_told_nothing_and_changes_nothing() {
    let (mut alarms, cards) = chain::<2>();
    let call = |_| TcpStream::connect(alarms[0].ports[0].address).unwrap();
    let mut strangers = [0, 1].map(call);
    strangers[0].write_all(&cards[1].secret()).unwrap();
    thread::scope(|scope| {
        let told = scope.spawn(|| strangers.map(|mut to| to.read_to_end(&mut Vec::new()).unwrap()));
        assert!(listen_until(&mut alarms, 10 * TOLERANCE, |_| told.is_finished()));
        assert_eq!(told.join().unwrap(), [0; 2]);
    });
    alarms.iter_mut().for_each(|alarm| alarm.listen().unwrap());
}

#[test]
fn a_card_of_stale_bytes_is_never_called() {
    assert!(Card::checked([0; 5]).is_err());
}
