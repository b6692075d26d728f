//! A pool of 224 MiB shrinks around the time of another thread's call, and reports after it.

use super::*;

/// Device 0's figures. The process has a context, the pool and a small block: 526 MiB.
fn after(events: impl Fn(&mut Script) -> &mut Script) -> [u64; 4] {
    let [real, folded] = [false, true].map(|folded| {
        let measurement = one_process(1, folded, |s| {
            s.call(0, open(1, 0), &[300]);
            events(
                s.call(0, pool(0, 224), &[524])
                    .call(0, alloc(6, 1, 0, 1), &[526]),
            )
        });
        mib(&measurement, "last")[0]
    });
    assert_eq!(real, folded);
    real
}

#[test]
fn a_call_is_charged_what_the_shrink_hid() {
    for (call, reading, right) in [
        (alloc(7, 1, 0, 101), 404, [404, 300, 104, 0]),
        (alloc(7, 1, 0, 999), 1302, [1302, 300, 1002, 0]),
        // It fits into the small block's page.
        (alloc(7, 1, 0, 1), 302, [302, 300, 2, 0]),
        (free(6), 300, [300, 300, 0, 0]),
        // Its page is kept.
        (free(6), 302, [302, 300, 2, 0]),
        (open(2, 0), 602, [602, 600, 2, 0]),
    ] {
        let found = after(|s| {
            s.call(0, call.clone(), &[reading])
                .call(0, pool(0, 0), &[reading])
        });
        assert_eq!(found, right, "{call:?}");
    }
}

#[test]
fn a_shrink_before_or_after_the_call_changes_nothing_of_it() {
    let before = after(|s| {
        s.sample(0, &[302])
            .call(0, open(2, 0), &[602])
            .call(0, pool(0, 0), &[602])
    });
    let later = after(|s| {
        s.call(0, open(2, 0), &[826])
            .sample(0, &[602])
            .call(0, pool(0, 0), &[602])
    });
    assert_eq!([before, later], [[602, 600, 2, 0]; 2]);
}

#[test]
fn a_context_that_was_corrected_takes_its_whole_cost_with_it() {
    let found = after(|s| {
        s.call(0, open(2, 0), &[602])
            .call(0, pool(0, 0), &[602])
            .call(0, Call::Close { context: 2 }, &[302])
    });
    assert_eq!(found, [302, 300, 2, 0]);
}

#[test]
fn a_shrink_that_a_sample_saw_does_not_follow_the_focus_to_another_device() {
    let m = one_process(2, true, |s| {
        s.call(0, open(1, 0), &[300])
            .call(0, open(2, 1), &[600])
            .call(0, Call::Switch { device: 1 }, &[600])
            .call(0, pool(1, 224), &[824])
            .sample(0, &[834])
            .sample(0, &[610])
            .call(0, Call::Switch { device: 0 }, &[610])
            .call(0, pool(1, 0), &[610])
    });
    assert_eq!(mib(&m, "last"), [[300, 300, 0, 0], [310, 300, 0, 10]]);
    assert_eq!(mib(&m, PEAK)[0], [300, 300, 0, 0]);
}

#[test]
fn a_call_is_charged_what_one_shrink_hid_though_another_pool_shrinks_after_it() {
    let m = one_process(2, true, |s| {
        s.call(0, open(2, 1), &[300])
            .call(0, open(1, 0), &[600])
            .call(0, pool(0, 224), &[824])
            .call(0, pool(1, 224), &[1048])
            .call(0, alloc(7, 1, 0, 101), &[926])
            .call(0, pool(1, 0), &[702])
            .call(0, pool(0, 0), &[702])
    });
    assert_eq!(mib(&m, "last"), [[402, 300, 102, 0], [300, 300, 0, 0]]);
}

#[test]
fn two_pools_that_shrink_around_a_switch_leave_nothing_behind() {
    let m = one_process(2, true, |s| {
        s.call(0, open(1, 0), &[300])
            .call(0, open(2, 1), &[600])
            .call(0, Call::Switch { device: 1 }, &[600])
            .call(0, pool(0, 224), &[824])
            .call(0, pool(1, 224), &[1048])
            .call(0, Call::Switch { device: 0 }, &[824])
            .call(0, pool(1, 0), &[600])
            .call(0, alloc(7, 1, 0, 100), &[700])
            .call(0, pool(0, 0), &[700])
    });
    assert_eq!(mib(&m, "last"), [[400, 300, 100, 0], [300, 300, 0, 0]]);
}
