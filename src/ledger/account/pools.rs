//! Stream-ordered pools, which count with all that they reserve.

use super::{Account, Item};
use crate::ledger::Holding;

impl Account {
    /// A destroyed pool cannot be asked for its size. So a fall that no call explains is taken to be its end.
    pub(super) fn notice_released_pools(&mut self, reading: &[u64]) {
        for growth in std::mem::take(&mut self.destroyed_pools) {
            let fall = if self.is_listed(growth.device) {
                -self.unexplained(growth.device, reading)
            } else {
                0
            };
            let released = fall.clamp(0, growth.bytes as i64);
            let left = growth.bytes - released as u64;
            self.explain(growth.device, -released);
            let account = &mut self.devices[growth.device];
            account.pooled -= released as u64;
            account
                .sites(Holding::Reserves)
                .remove(growth.place, growth.bytes);
            if left > 0 {
                account.sites(Holding::Reserves).add(growth.place, left);
                self.destroyed_pools.push(Item {
                    bytes: left,
                    ..growth
                });
            }
        }
    }

    /// A call on one folded device can make another's pool shrink, which we are told only afterwards.
    /// By then the fall has been booked as `other` on the call's device.
    fn take_back_fall(&mut self, pools_device: usize, before_shrinking: &[u64]) {
        if let Some((device, fall @ 1..)) = self.unexplained_fall.filter(|_| self.layout.folded) {
            let bytes = self
                .unexplained(pools_device, before_shrinking)
                .clamp(0, fall);
            self.devices[device].other += bytes;
            self.explain(device, bytes);
            self.unexplained_fall = Some((device, fall - bytes));
        }
    }

    /// A pool reports after the fact, so that the calls which leave it alone cost nothing.
    pub(super) fn resize_pool(&mut self, pool: u64, now: Item, reading: &[u64]) {
        let before: u64 = self
            .pools
            .get(&pool)
            .into_iter()
            .flatten()
            .map(|growth| growth.bytes)
            .sum();
        let change = now.bytes as i64 - before as i64;
        if change < 0 {
            // The reading as it was just before, with whatever had been loaded by then.
            let mut earlier = reading.to_vec();
            earlier[self.layout.gpu_of(now.device)] += if self.is_listed(now.device) {
                change.unsigned_abs()
            } else {
                0
            };
            self.take_back_fall(now.device, &earlier);
            self.sample(&earlier);
        } else {
            let seen_on = if self.layout.folded {
                self.focus.unwrap_or(0)
            } else {
                now.device
            };
            if let Some(highest) = &mut self.devices[seen_on].provisional {
                highest.other -= change;
                highest.used -= if seen_on == now.device { 0 } else { change };
            }
        }
        self.explain(now.device, change);
        let account = &mut self.devices[now.device];
        account.pooled = account.pooled.saturating_add_signed(change);
        let growths = self.pools.entry(pool).or_default();
        let (mut total, mut place) = (before, now.place);
        while total > now.bytes
            && let Some(growth) = growths.pop()
        {
            account
                .sites(Holding::Reserves)
                .remove(growth.place, growth.bytes);
            (total, place) = (total - growth.bytes, growth.place);
        }
        if total < now.bytes {
            growths.push(Item {
                place,
                bytes: now.bytes - total,
                ..now
            });
            account
                .sites(Holding::Reserves)
                .add(place, now.bytes - total);
        }
        // Another thread's pool may have grown too.
        self.sample(reading);
    }
}
