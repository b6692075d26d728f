//! What holds for any events, random or recorded on a real GPU.

use super::*;
use crate::recording::Header;

#[test]
fn the_parts_always_add_up_to_the_reading() {
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..200 {
        let mut s = Script::new(1, false);
        s.begin(None, None);
        let (mut used, mut highest, mut blocks) = (500_u64, 500, Vec::new());
        s.call(0, open(1, 0), &[used]);
        for block in 0..30 {
            let size = 2 * random.u64(1..50);
            match random.u8(..3) {
                0 => {
                    used += size;
                    blocks.push((block, size));
                    s.call(0, alloc(block, 1, 0, size), &[used]);
                }
                1 if !blocks.is_empty() => {
                    let (block, size) = blocks.swap_remove(random.usize(..blocks.len()));
                    used -= size;
                    s.call(0, free(block), &[used]);
                }
                _ => {
                    used = used + size % 10 - 4;
                    s.sample(0, &[used]);
                }
            }
            highest = highest.max(used);
        }
        s.mark(0, "last");
        let m = s.finish();
        let [total, context, allocated, other] = mib(&m, "last")[0];
        assert_eq!(
            (total, context + allocated + other, mib(&m, PEAK)[0][0]),
            (used, used, highest)
        );
        assert_eq!(allocated, blocks.iter().map(|(_, size)| size).sum::<u64>());
    }
}

fn replay(recording: &str) -> Measurement {
    let mut lines = recording.lines();
    let header: Header = serde_json::from_str(lines.next().unwrap()).unwrap();
    let mut ledger = Ledger::new(header.rig.layout());
    lines.for_each(|line| ledger.apply(serde_json::from_str(line).unwrap()));
    ledger.finish()
}

#[test]
fn recordings_from_a_real_gpu_give_the_reported_shapes() {
    let workers = replay(include_str!(
        "../../../tests/recordings/h200/workers/library-first.jsonl"
    ));
    assert_eq!(
        workers
            .peak()
            .iter()
            .map(|device| device.figures.contexts)
            .collect::<Vec<_>>(),
        [20, 4, 4, 4]
    );
    assert_eq!(
        mib(&workers, PEAK)[..2],
        [[10_360, 10_360, 0, 0], [2072, 2072, 0, 0]]
    );
    let batch = replay(include_str!(
        "../../../tests/recordings/h200/batch/gather-on-first.jsonl"
    ));
    assert_eq!(mib(&batch, "scattered"), [[1118, 518, 600, 0]; 2]);
    assert_eq!(
        mib(&batch, PEAK),
        [[2318, 518, 1800, 0], [1118, 518, 600, 0]]
    );
}

#[test]
fn the_order_of_events_across_processes_changes_no_figure() {
    let recording = include_str!("../../../tests/recordings/h200/workers/library-first.jsonl");
    let mut random = fastrand::Rng::with_seed(3);
    let (mut first, mut queues) = (Vec::new(), BTreeMap::<u64, Vec<&str>>::new());
    for line in recording.lines().rev() {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        match event
            .as_object()
            .and_then(|event| event.values().next()?["process"].as_u64())
        {
            Some(process) => queues.entry(process).or_default().push(line),
            None => first.insert(0, line),
        }
    }
    let expected = replay(recording).points;
    for _ in 0..100 {
        let (mut lines, mut queues) = (first.clone(), Vec::from_iter(queues.values().cloned()));
        while !queues.is_empty() {
            // In bursts, so that some processes end before others have started.
            let index = random.usize(..queues.len());
            lines.extend((0..random.usize(1..30)).filter_map(|_| queues[index].pop()));
            queues.retain(|queue| !queue.is_empty());
        }
        assert_eq!(replay(&lines.join("\n")).points, expected);
    }
}
