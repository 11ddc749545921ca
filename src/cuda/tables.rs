//! A schedule's tables on each GPU that has used them. Only calls with a t for each sample, or with
//! t on the device, need them.

use super::cache::Cache;
use super::context::Context;
use super::driver::*;
use crate::error::Result;
use crate::job::StepLookup;

/// By the id of their context, and by the address of one of the schedule's tables.
pub struct DeviceTables(Cache<(u64, usize), Uploaded>);

/// Device addresses in one allocation, which starts with `doubles`.
#[derive(Clone, Copy)]
pub struct Uploaded {
    pub doubles: usize,
    pub singles: usize,
    pub positions: usize,
    buffer_id: u64,
    context: Handle,
    /// A stream of lipv's own that follows every kernel that reads the tables. Freeing waits for it,
    /// because cuMemFree need not wait at all, a wait for the whole context would break any graph
    /// capture, and the caller's streams may be gone by then.
    follower: Handle,
}

impl Default for DeviceTables {
    fn default() -> Self {
        Self(Cache::new())
    }
}

impl DeviceTables {
    /// The memory of a green context is its primary context's, and outlives it. So the tables and
    /// their stream are made in that one.
    pub fn get(&self, context: &Context, stream: Stream, steps: &StepLookup) -> Result<Uploaded> {
        let (driver, table) = (context.driver, std::ptr::from_ref(steps.table).addr());
        let green = driver.green_context_of(stream)?;
        let primary = green.map(|_| Context::primary(driver, context.device)).transpose()?;
        let owner = primary.as_ref().unwrap_or(context);
        self.0.get((owner.id, table), || driver.beside_captures(|| upload(owner, steps)))
    }
}

impl Uploaded {
    /// Notes that all that `stream` has queued may need the tables.
    pub fn note_use(&self, driver: &Driver, stream: Stream) -> Result {
        if driver.is_capturing(stream)? {
            return Ok(());
        }
        let mut event = 0;
        // SAFETY: the stream's context is current, and an event may be destroyed before it passes.
        unsafe {
            driver.cuEventCreate(&mut event, EVENT_DISABLE_TIMING)?;
            driver
                .cuEventRecord(event, stream.handle())
                .and_then(|()| driver.cuStreamWaitEvent(self.follower, event, 0))
                .and(driver.cuEventDestroy_v2(event))
        }
    }

    fn free(&self) -> Result {
        let driver = Driver::get()?;
        // If its context was destroyed, the address may be someone else's by now.
        if driver.describe(self.doubles, [ATTRIBUTE_BUFFER_ID])? != [self.buffer_id] {
            return Ok(());
        }
        // SAFETY: the allocation is still ours, so its context and that one's streams are alive.
        unsafe {
            let _current = Context::enter(driver, self.context)?;
            driver.beside_captures(|| {
                driver.cuStreamSynchronize(self.follower)?;
                driver.cuStreamDestroy_v2(self.follower).and(driver.cuMemFree_v2(self.doubles))
            })
        }
    }
}

/// Copies on the tables' own stream, so that it waits for none of the caller's work.
fn upload(owner: &Context, StepLookup { schedule, table, .. }: &StepLookup) -> Result<Uploaded> {
    let parts = [
        (table.doubles.as_ptr().cast(), size_of_val(&table.doubles[..])),
        (table.singles.as_ptr().cast(), size_of_val(&table.singles[..])),
        (schedule.positions.as_ptr().cast(), size_of_val(&schedule.positions[..])),
    ];
    let (driver, mut doubles, mut follower) = (owner.driver, 0, 0);
    // SAFETY: each copy is within its table and within the allocation.
    unsafe {
        driver.cuMemAlloc_v2(&mut doubles, parts.iter().map(|part| part.1).sum())?;
        let (singles, positions) = (doubles + parts[0].1, doubles + parts[0].1 + parts[1].1);
        let buffer_id = driver.cuStreamCreate(&mut follower, STREAM_NON_BLOCKING).and_then(|()| {
            let copied = [doubles, singles, positions].into_iter().zip(parts).try_for_each(
                |(to, (from, bytes))| driver.cuMemcpyHtoDAsync_v2(to, from, bytes, follower),
            );
            copied
                .and(driver.cuStreamSynchronize(follower))
                .and_then(|()| driver.describe(doubles, [ATTRIBUTE_BUFFER_ID]))
                .inspect_err(|_| _ = driver.cuStreamDestroy_v2(follower))
        });
        let [buffer_id] = buffer_id.inspect_err(|_| _ = driver.cuMemFree_v2(doubles))?;
        Ok(Uploaded { doubles, singles, positions, buffer_id, context: owner.handle, follower })
    }
}

impl Drop for DeviceTables {
    fn drop(&mut self) {
        self.0.entries().iter().for_each(|(_, uploaded)| _ = uploaded.free());
    }
}
