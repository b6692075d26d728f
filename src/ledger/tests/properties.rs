//! What holds for any events, generated or recorded on a real GPU.

use proptest::{collection::vec, prelude::*, sample::Index};

use super::*;
use crate::{model::seeded, recording::Reader};

const CONTEXT: u64 = 500;

/// What a process does on one of its devices. Sizes are in MiB.
#[derive(Debug, Clone)]
enum Action {
    Allocate(u64),
    Free(Index),
    /// `sampled_first` if the runner happens to read NVML before the pool has reported.
    ResizePool {
        to: u64,
        sampled_first: bool,
    },
    LoadKernels(u64),
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        (1..50_u64).prop_map(|pages| Action::Allocate(2 * pages)),
        any::<Index>().prop_map(Action::Free),
        (0..6_u64, any::<bool>()).prop_map(|(chunks, sampled_first)| Action::ResizePool {
            to: 32 * chunks,
            sampled_first
        }),
        (1..10_u64).prop_map(Action::LoadKernels),
    ]
}

/// What a device truly holds, kept apart from the ledger's arithmetic.
#[derive(Clone, Default)]
struct Truth {
    blocks: Vec<(u64, u64)>,
    pool: u64,
    kernels: u64,
    highest: [u64; 4],
}

impl Truth {
    fn split(&self) -> [u64; 4] {
        let allocated = self.pool + self.blocks.iter().map(|(_, size)| size).sum::<u64>();
        [
            CONTEXT + allocated + self.kernels,
            CONTEXT,
            allocated,
            self.kernels,
        ]
    }
}

/// Folded devices have one number between them.
fn reading(used: impl Iterator<Item = u64>, folded: bool) -> Vec<u64> {
    if folded {
        vec![used.sum()]
    } else {
        used.collect()
    }
}

fn recorded(name: &str) -> (Layout, Vec<Event>) {
    let path = format!(
        "{}/tests/recordings/h200/{name}.jsonl",
        env!("CARGO_MANIFEST_DIR")
    );
    let reader = Reader::open(path.as_ref()).unwrap();
    let (layout, mut events) = (reader.header.layout(), Vec::new());
    reader.read(None, &mut |event| events.push(event)).unwrap();
    (layout, events)
}

fn measure((layout, events): (Layout, Vec<Event>)) -> Measurement {
    let mut ledger = Ledger::new(layout, &[]);
    events.into_iter().for_each(|event| ledger.apply(event));
    ledger.finish()
}

#[test]
fn recordings_from_a_real_gpu_give_the_reported_shapes() {
    let workers = measure(recorded("workers/library-first"));
    let contexts = workers
        .peak()
        .iter()
        .map(|device| device.figures.or_zero(Figure::ContextCount));
    assert_eq!(Vec::from_iter(contexts), [20, 4, 4, 4]);
    assert_eq!(
        mib(&workers, PEAK)[..2],
        [[10_360, 10_360, 0, 0], [2072, 2072, 0, 0]]
    );
    let batch = measure(recorded("batch/gather-on-first"));
    assert_eq!(mib(&batch, "scattered"), [[1118, 518, 600, 0]; 2]);
    assert_eq!(
        mib(&batch, PEAK),
        [[2318, 518, 1800, 0], [1118, 518, 600, 0]]
    );
}

fn follow(actions: Vec<(usize, Action)>, folded: bool) -> (Measurement, Vec<Truth>) {
    let (mut s, mut devices) = (Script::new(2, folded), vec![Truth::default(); 2]);
    s.begin(None, None);
    s.call(0, open(0, 0), &reading([CONTEXT, 0].into_iter(), folded));
    s.call(0, open(1, 1), &reading([CONTEXT; 2].into_iter(), folded));
    let now = |devices: &[Truth]| reading(devices.iter().map(|truth| truth.split()[0]), folded);
    for (block, (device, action)) in (0..).zip(actions) {
        if folded {
            s.call(0, Call::Switch { device }, &now(&devices));
        }
        let truth = &mut devices[device];
        let (call, is_sampled) = match action {
            Action::Allocate(size) => {
                truth.blocks.push((block, size));
                (Some(alloc(block, device as u64, device, size)), false)
            }
            Action::Free(_) if truth.blocks.is_empty() => (None, false),
            Action::Free(index) => (
                Some(free(
                    truth.blocks.swap_remove(index.index(truth.blocks.len())).0,
                )),
                false,
            ),
            Action::ResizePool { to, sampled_first } => {
                truth.pool = to;
                (Some(pool(device, to)), sampled_first)
            }
            Action::LoadKernels(size) => {
                truth.kernels += size;
                (None, true)
            }
        };
        let split = truth.split();
        truth.highest = std::array::from_fn(|part| truth.highest[part].max(split[part]));
        if is_sampled {
            s.sample(0, &now(&devices));
        }
        call.map(|call| s.call(0, call, &now(&devices)));
    }
    s.mark(0, "last");
    (s.finish(), devices)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn every_figure_is_the_true_one(actions in vec((0..2_usize, action()), 1..40), folded: bool) {
        let (measurement, devices) = follow(actions, folded);
        for (device, truth) in devices.iter().enumerate() {
            let highest: [u64; 4] = std::array::from_fn(|part| truth.highest[part].max(truth.split()[part]));
            assert_eq!(mib(&measurement, "last")[device], truth.split());
            assert_eq!(mib(&measurement, PEAK)[device], highest);
        }
    }
}

proptest! {
    #![proptest_config(seeded(50))]

    /// The processes go in bursts, so that some end before others have started.
    #[test]
    fn the_order_of_events_across_processes_changes_no_figure(bursts in vec((0..16_usize, 1..30_usize), ..60)) {
        let (layout, events) = recorded("workers/library-first");
        let (mut shuffled, mut queues) = (Vec::new(), vec![Vec::new(); 16]);
        for event in events.clone() {
            match event {
                Event::Loaded { process, .. }
                | Event::Read { process, .. }
                | Event::Called { process, .. }
                | Event::Marked { process: Some(process), .. }
                | Event::Gone { process } => queues[process].push(event),
                _ => shuffled.push(event),
            }
        }
        for (process, length) in bursts {
            let queue = &mut queues[process];
            shuffled.extend(queue.drain(..length.min(queue.len())));
        }
        shuffled.extend(queues.concat());
        assert_eq!(measure((layout, shuffled)).windows, measure((layout, events)).windows);
    }
}
