use super::buffer::{Buffer, Kind, Ticket, entries};

fn enter<const N: usize>(buffer: &Buffer<N>, values: &[Vec<u8>]) -> Ticket {
    let mut ticket = Ticket::default();
    values.iter().for_each(|value| buffer.push(&mut ticket, Kind::Text, b"", value));
    ticket
}

fn values<const N: usize>(buffer: &Buffer<N>) -> Vec<Vec<u8>> {
    let mut words = Vec::new();
    assert!(buffer.copy(buffer.version(), |word| words.push(word)));
    entries(&words).map(|entry| entry.value).collect()
}

/// Each word of each value looks like the header of a guard that is alive.
#[test]
fn guards_leave_in_any_order_whatever_their_values() {
    for seed in 0..200 {
        let (buffer, mut rng) = (Buffer::<128>::new(), fastrand::Rng::with_seed(seed));
        let mut guards: Vec<(Ticket, u64, Vec<Vec<u8>>)> = Vec::new();
        for _ in 0..100 {
            if guards.len() > rng.usize(..4) {
                buffer.pop(guards.remove(rng.usize(..guards.len())).0);
            } else {
                let serial = buffer.version() >> 16;
                let posing = rng.choice(&guards).map_or(serial, |guard| guard.1) << 32;
                let count = rng.usize(1..3);
                let new: Vec<_> =
                    (0..count).map(|_| posing.to_le_bytes().repeat(rng.usize(..4))).collect();
                guards.push((enter(&buffer, &new), serial, new));
            }
            let expected: Vec<_> = guards.iter().flat_map(|guard| guard.2.clone()).collect();
            assert_eq!(values(&buffer), expected, "seed {seed}");
        }
    }
}

#[test]
fn an_old_guard_outlives_a_new_one_with_its_serial() {
    let buffer = Buffer::<16>::new();
    let old = enter(&buffer, &[b"service".into()]);
    buffer.age((1 << 32) - 1);
    let twin = enter(&buffer, &[b"row 1".into()]);
    enter(&buffer, &[b"row 2".into()]);
    buffer.pop(twin);
    assert_eq!(values(&buffer), [&b"service"[..], b"row 2"]);
    buffer.pop(old);
    assert_eq!(values(&buffer), [b"row 2"]);
}
