//! Memory that lasts for one call's kernels.

use super::cache::Cache;
use super::context::Context;
use super::driver::*;
use crate::error::{Result, require};

/// What the pool keeps between calls: many times the scratch of any usual one.
const KEPT_BYTES: u64 = 64 << 20;

impl Context {
    /// Gives `work` the address of memory that lasts for what it queues on `stream`. Calls on other
    /// streams get other memory.
    pub fn with_scratch(
        &self,
        bytes: usize,
        stream: Stream,
        work: impl FnOnce(usize) -> Result,
    ) -> Result {
        static POOLS: Cache<i32, Option<Handle>> = Cache::new();
        let (driver, mut address) = (self.driver, 0);
        // SAFETY: the memory is of the stream's device, and is freed after the stream's work.
        driver.beside_captures(|| unsafe {
            if let Some(pool) = POOLS.get(self.device, || self.new_pool())? {
                driver.cuMemAllocFromPoolAsync(&mut address, bytes, pool, stream.handle())?;
                return work(address).and(driver.cuMemFreeAsync(address, stream.handle()));
            }
            require!(
                !driver.is_capturing(stream)?,
                LIPV_ERROR_UNSUPPORTED,
                "a CUDA graph cannot capture this call: it needs scratch memory, and GPU {} has no \
                 memory pools, as in TCC mode or on a vGPU. Make the call outside the graph",
                self.device
            );
            driver.cuMemAlloc_v2(&mut address, bytes)?;
            let done = work(address).and(driver.cuStreamSynchronize(stream.handle()));
            done.and(driver.cuMemFree_v2(address))
        })
    }

    /// The device's own pool gives its memory back at every wait, and its settings are the host's.
    fn new_pool(&self) -> Result<Option<Handle>> {
        if self.attribute(MEMORY_POOLS_SUPPORTED)? == 0 {
            return Ok(None);
        }
        let (driver, mut pool, kept, never) = (self.driver, 0, KEPT_BYTES, 0i32);
        // SAFETY: each value has its attribute's type.
        unsafe {
            driver.cuMemPoolCreate(&mut pool, &PoolProperties::on(self.device))?;
            driver.cuMemPoolSetAttribute(pool, POOL_RELEASE_THRESHOLD, (&raw const kept).cast())?;
            driver.cuMemPoolSetAttribute(pool, POOL_MAY_LINK_STREAMS, (&raw const never).cast())?;
        }
        Ok(Some(pool))
    }
}
