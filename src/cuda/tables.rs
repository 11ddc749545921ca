//! A schedule's tables on each GPU that has used them. Only calls with a t for each sample, or with
//! t on the device, need them.

use super::cache::Cache;
use super::context::Context;
use super::driver::*;
use crate::error::{Result, make_room};
use crate::job::StepLookup;
use std::sync::{Mutex, PoisonError};

pub struct DeviceTables {
    /// By context, and by the address of one of the schedule's tables.
    uploads: Cache<(u64, usize), Uploaded>,
    uses: Mutex<Vec<LastUse>>,
}

/// Device addresses in one allocation, which starts with `doubles`.
#[derive(Clone, Copy)]
pub struct Uploaded {
    pub doubles: usize,
    pub singles: usize,
    pub positions: usize,
    buffer_id: u64,
}

/// An event after a stream's last kernel that reads the tables. Freeing waits for these, because
/// cuMemFree need not wait at all, and a wait for the whole context would break any graph capture.
struct LastUse {
    context: u64,
    stream: u64,
    event: Handle,
}

impl Default for DeviceTables {
    fn default() -> Self {
        Self { uploads: Cache::new(), uses: Mutex::default() }
    }
}

impl DeviceTables {
    pub fn get(&self, context: &Context, steps: &StepLookup) -> Result<Uploaded> {
        let (driver, table) = (context.driver, std::ptr::from_ref(steps.table).addr());
        self.uploads.get((context.id, table), || driver.beside_captures(|| upload(driver, steps)))
    }

    /// Notes that all that `stream` has queued may need the tables.
    pub fn note_use(&self, context: &Context, stream: Stream) -> Result {
        let (driver, stream, mut capture, mut id) = (context.driver, stream.handle(), 0, 0);
        // SAFETY: the events are of the stream's context, which is current.
        unsafe {
            driver.cuStreamIsCapturing(stream, &mut capture)?;
            if capture != 0 {
                return Ok(());
            }
            driver.cuStreamGetId(stream, &mut id)?;
            let lock = || self.uses.lock().unwrap_or_else(PoisonError::into_inner);
            // The driver may block, so an entry is taken out of the list while it is in use.
            let take = |wanted: &dyn Fn(&LastUse) -> bool| {
                let mut uses = lock();
                let index = uses.iter().position(|u| u.context == context.id && wanted(u));
                index.map(|index| uses.remove(index))
            };
            let put = |last| {
                let mut uses = lock();
                make_room(&mut uses, 1).map(|()| uses.push(last))
            };
            // Hosts may make streams without end, so the oldest event serves again once it has passed.
            let mut event = 0;
            match take(&|last| last.stream == id).or_else(|| take(&|_| true)) {
                Some(last)
                    if last.stream == id
                        || driver.beside_captures(|| Ok(driver.has_passed(last.event)))? =>
                {
                    event = last.event
                }
                busy => {
                    busy.map(put).transpose()?;
                    driver.cuEventCreate(&mut event, EVENT_DISABLE_TIMING)?;
                }
            }
            let recorded = driver.cuEventRecord(event, stream);
            put(LastUse { context: context.id, stream: id, event }).and(recorded)
        }
    }
}

/// Copies on a stream of its own, so that it waits for none of the caller's work.
fn upload(driver: &Driver, StepLookup { schedule, table, .. }: &StepLookup) -> Result<Uploaded> {
    let parts = [
        (table.doubles.as_ptr().cast(), size_of_val(&table.doubles[..])),
        (table.singles.as_ptr().cast(), size_of_val(&table.singles[..])),
        (schedule.positions.as_ptr().cast(), size_of_val(&schedule.positions[..])),
    ];
    let (mut doubles, mut stream) = (0, 0);
    // SAFETY: each copy is within its table and within the allocation.
    unsafe {
        driver.cuMemAlloc_v2(&mut doubles, parts.iter().map(|part| part.1).sum())?;
        let (singles, positions) = (doubles + parts[0].1, doubles + parts[0].1 + parts[1].1);
        let uploaded = driver.cuStreamCreate(&mut stream, STREAM_NON_BLOCKING).and_then(|()| {
            let copied = [doubles, singles, positions].into_iter().zip(parts).try_for_each(
                |(to, (from, bytes))| driver.cuMemcpyHtoDAsync_v2(to, from, bytes, stream),
            );
            copied
                .and(driver.cuStreamSynchronize(stream))
                .and(driver.cuStreamDestroy_v2(stream))?;
            let [buffer_id] = driver.describe(doubles, [ATTRIBUTE_BUFFER_ID])?;
            Ok(Uploaded { doubles, singles, positions, buffer_id })
        });
        uploaded.inspect_err(|_| _ = driver.cuMemFree_v2(doubles))
    }
}

impl Drop for DeviceTables {
    fn drop(&mut self) {
        let uses = self.uses.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut free = |&((context_id, _), uploaded): &((u64, usize), Uploaded)| {
            let driver = Driver::get()?;
            let [context, id] =
                driver.describe(uploaded.doubles, [ATTRIBUTE_CONTEXT, ATTRIBUTE_BUFFER_ID])?;
            // If its context was destroyed, the address may be someone else's by now.
            if id != uploaded.buffer_id {
                return Ok(());
            }
            // SAFETY: the allocation is still ours, so its context and that one's events are alive.
            unsafe {
                let _current = Context::enter(driver, context as Handle)?;
                driver.beside_captures(|| {
                    for last in uses.extract_if(.., |last| last.context == context_id) {
                        driver.cuEventSynchronize(last.event)?;
                        driver.cuEventDestroy_v2(last.event)?;
                    }
                    driver.cuMemFree_v2(uploaded.doubles)
                })
            }
        };
        self.uploads.entries().iter().for_each(|upload| _ = free(upload));
    }
}
