//! A damaged log gives what is whole, says what is lost, and never gives a wrong stack.

use crate::model::{self, MS, Model, START, new};
use crate::raw;
use crate::view::{Seen, View, view};
use sprofile_format::*;

/// Whether `read` is `true_names`, but for names that are `[lost]` and a `[lost]` outer part.
fn true_or_lost(read: &[String], true_names: &[String]) -> bool {
    let lost = |name: &String| name.contains("[lost]") || name.contains("@+");
    let whole = read.len() == true_names.len() || read.last().is_some_and(lost);
    whole
        && read.len() <= true_names.len()
        && read.iter().zip(true_names).all(|(a, b)| a == b || lost(a))
}

/// All but the chunks in `lost` are there, with true weights and no false name.
fn assert_survivors(model: &Model, read: &View, lost: &[usize]) {
    let kept = model.chunks.iter().enumerate().filter(|(index, _)| !lost.contains(index));
    let expected: Vec<&Seen> = kept.flat_map(|(_, (_, seen))| seen).collect();
    assert_eq!(read.observed().len(), expected.len(), "lost {lost:?}");
    for (read, truth) in read.observed().iter().zip(expected) {
        assert_eq!(
            (read.start_ns, read.end_ns, read.weights),
            (truth.start_ns, truth.end_ns, truth.weights)
        );
        assert!(true_or_lost(&read.frames, &truth.frames), "{read:?} for {truth:?}");
        assert!(true_or_lost(&read.context, &truth.context), "{read:?} for {truth:?}");
        assert!(read.thread == truth.thread || read.thread.starts_with("[lost]"));
    }
    let idle = read.samples.iter().filter(|sample| sample.count == 0);
    assert!(idle.map(|sample| sample.weights[2]).sum::<u64>() <= model.idle_ns, "invented a wait");
}

#[test]
fn every_prefix_gives_its_whole_chunks() {
    let model = Model::new(1, 4);
    let markers = [35, model.chunks[3].0 + 35];
    for cut in 0..=model.log.len() {
        let read = view(&model.log[..cut]);
        assert_eq!(read.observed(), model.within(cut), "cut at {cut}");
        let clean = cut == 0 || markers.contains(&cut) || model.chunks.iter().any(|c| c.0 == cut);
        assert_eq!(read.kinds(), if clean { &[][..] } else { &[DamageKind::Torn] }, "cut at {cut}");
    }
}

#[test]
fn a_torn_log_joined_to_another_loses_only_its_tear() {
    let (first, second) = (Model::new(2, 2), Model::new(3, 1));
    for cut in 0..=first.log.len() {
        if first.log.get(cut) == Some(&second.log[0]) {
            continue; // The next log's first byte happens to continue this one.
        }
        let read = view(&[&first.log[..cut], &second.log].concat());
        let alone = view(&first.log[..cut]);
        assert_eq!(read.lines, [alone.lines, view(&second.log).lines].concat(), "cut at {cut}");
        assert_eq!(read.damage, alone.damage, "cut at {cut}");
    }
}

#[test]
fn damage_to_any_byte_is_reported_and_costs_at_most_its_chunk() {
    let model = Model::new(4, 3);
    let (whole, mut rng) = (view(&model.log), fastrand::Rng::with_seed(4));
    let in_marker = |at: usize| at < 35 || at.wrapping_sub(model.chunks[2].0) < 35;
    for at in 0..model.log.len() {
        for flip in [1 << (at % 8), rng.u8(1..)] {
            let mut log = model.log.clone();
            log[at] ^= flip;
            let read = view(&log);
            // Compressed data has a few bits that mean nothing.
            if read == whole && !in_marker(at) {
                continue;
            }
            assert!(!read.damage.is_empty(), "byte {at}");
            let chunk = model.chunks.iter().position(|(end, _)| at < *end).unwrap();
            assert_survivors(&model, &read, &[chunk][..usize::from(!in_marker(at))]);
        }
    }
}

#[test]
fn any_set_of_lost_chunks_leaves_the_rest_true() {
    let model = Model::new(5, 4);
    for set in 0..256 {
        let (lost, kept): (Vec<usize>, Vec<_>) = (0..8).partition(|index| set >> index & 1 == 1);
        let read = view(&kept.iter().map(|&index| model.chunk(index)).collect::<Vec<_>>().concat());
        assert_survivors(&model, &read, &lost);
        let missing = read.damage.iter().map(|damage| match damage.kind {
            DamageKind::Missing { chunks, .. } => chunks as usize,
            kind => panic!("{kind:?}"),
        });
        let before_a_survivor =
            lost.iter().filter(|&l| kept.iter().any(|k| k > l && k / 4 == l / 4));
        assert_eq!(missing.sum::<usize>(), before_a_survivor.count(), "lost {lost:?}");
    }
}

#[test]
fn a_repeated_chunk_counts_once() {
    let model = Model::new(6, 3);
    let read = view(&[0, 1, 1, 2, 2, 3, 4, 5].map(|index| model.chunk(index)).concat());
    assert_eq!((read.kinds(), read.lines), (vec![DamageKind::Corrupt; 2], view(&model.log).lines));
}

/// Two chunks of one epoch id, both with a sample in `function`.
fn two_chunks(function: &str, derivation: Option<&Derivation>) -> (Vec<u8>, Vec<u8>) {
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.start_epoch(EpochId::default(), &model::process(0), derivation, START).unwrap();
    let sample = new!(Sample { stack: model::stack(&mut writer, &[function]), cpu_ns: MS });
    let mut chunk = || {
        writer.sample(&sample).unwrap();
        writer.finish_chunk(START).unwrap();
        std::mem::take(writer.get_mut())
    };
    (chunk(), chunk())
}

#[test]
fn a_derived_epoch_without_its_start_does_not_borrow_its_sources_tables() {
    let source = two_chunks("recorded", None).0;
    let derived = two_chunks("derived", Some(&Derivation::default())).1;
    let read = view(&[source, derived].concat());
    assert_eq!(read.samples[1].frames, ["[lost]"]);
    assert!(read.epochs[1].2.as_ref().unwrap().partial);
}

#[test]
fn the_marker_says_whether_an_epoch_without_its_first_chunk_is_partial() {
    for partial in [false, true] {
        let (first, second) = two_chunks("f", Some(&new!(Derivation { partial: partial })));
        let (_, process, derivation, _) = &view(&[&first[..35], &second].concat()).epochs[0];
        assert_eq!((&*process.service, derivation.as_ref().unwrap().partial), ("[lost]", partial));
    }
}

#[test]
fn a_malformed_chunk_adds_nothing() {
    let rename = raw::record(2, &raw::text(b"other"));
    let long_ago = raw::record(12, &raw::numbers(&[1, 3999, 1, 0, 1, 1]));
    for fault in [
        raw::stacks(4, &[2], &[[0, 0]]), // A stack that is its own parent.
        raw::stacks(4, &[2], &[[0, 5]]), // A parent before the first stack.
        raw::stacks(4, &[2, 2], &[[1, 2], [0, 2]]), // A parent for a stack past the last.
        raw::record(7, &[4, 2, 2, 2, 1, 0, 0, 0]), // A frame without its middle byte.
        raw::record(4, &[1, 1, 1, b'x']), // Redefines a string.
        raw::record(4, &[4, 1, 1, 0xFF]), // Not UTF-8.
        raw::record(11, &[1, 2, 0, 0, 1, 0]), // Columns of two lengths.
        vec![99, 5, 0],                  // Longer than the chunk.
    ] {
        let bad = raw::chunk(1, &[rename.clone(), long_ago.clone(), raw::sample(2, 10), fault]);
        let good = |sequence| raw::chunk(sequence, &[raw::sample(2, 1)]);
        let read = view(&[raw::marker(1), good(0), bad, good(2)].concat());
        assert_eq!((read.total(0), read.total(2), &*read.epochs[0].1.service), (2, 0, "[lost]"));
        assert!(matches!(
            read.kinds()[..],
            [DamageKind::Corrupt, DamageKind::Missing { chunks: 1, .. }]
        ));
    }
}

#[test]
fn other_files_are_not_logs() {
    for file in
        [b"hello\n".to_vec(), b"[1, 2]".to_vec(), raw::compress(b"text"), raw::compress(&[1, 0])]
    {
        assert!(matches!(Reader::new(&file[..]).read(), Err(Error::NotALog)), "{file:?}");
    }
    assert!(matches!(Reader::new(std::io::repeat(0)).read(), Err(Error::NotALog)));
}
