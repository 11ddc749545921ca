//! The context that a call runs in, with its kernels and scratch memory.
//!
//! Caches go by a context's id, which unlike its address is never used again.

use super::cache::Cache;
use super::driver::*;
use super::variant::Variant;
use crate::error::{Result, refuse, require};

/// What the pool keeps between calls: many times the scratch of any usual one.
const KEPT_SCRATCH_BYTES: u64 = 64 << 20;

/// A context that is current for as long as this lives.
pub struct Context {
    pub driver: &'static Driver,
    pub device: i32,
    pub id: u64,
    pushed: bool,
}

impl Context {
    /// The stream's context. A default stream has none of its own: it gets the current one if that
    /// is on `device`, where the data is, and otherwise that device's primary context.
    pub fn of_stream(driver: &'static Driver, stream: Stream, device: i32) -> Result<Self> {
        static PRIMARY: Cache<i32, Handle> = Cache::new();
        let (mut context, mut current_device) = (0, -1);
        // SAFETY: these handles are the driver's own.
        unsafe {
            if !stream.is_default() {
                return Self::enter(driver, driver.context_of(stream)?);
            }
            driver.cuCtxGetCurrent(&mut context)?;
            if context != 0 {
                driver.cuCtxGetDevice(&mut current_device)?;
            }
            if current_device != device {
                let retain =
                    || driver.cuDevicePrimaryCtxRetain(&mut context, device).map(|()| context);
                context = PRIMARY.get(device, retain)?;
            }
            Self::enter(driver, context)
        }
    }

    /// # Safety
    /// The context must be alive.
    pub unsafe fn enter(driver: &'static Driver, context: Handle) -> Result<Self> {
        let (mut current, mut entered) = (0, Self { driver, device: 0, id: 0, pushed: false });
        // SAFETY: the caller's promise.
        unsafe {
            driver.cuCtxGetCurrent(&mut current)?;
            if current != context {
                driver.cuCtxPushCurrent_v2(context)?;
                entered.pushed = true;
            }
            driver.cuCtxGetDevice(&mut entered.device)?;
            driver.cuCtxGetId(context, &mut entered.id)?;
        }
        Ok(entered)
    }

    /// Compiles `source` on first use. Kernels stay until their context goes.
    pub fn kernel(&self, variant: &Variant, source: fn(&Variant, i32) -> String) -> Result<Handle> {
        static KERNELS: Cache<(u64, Variant), Handle> = Cache::new();
        let compile = || {
            let capability = self.capability(variant)?;
            require_headroom()?;
            let (text, name) = (source(variant, capability) + "\0", variant.name() + "\0");
            let (mut module, mut function, mut log) = (0, 0, [0u8; 300]);
            let options = [JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE];
            let mut values = [log.as_mut_ptr().expose_provenance(), log.len()];
            // SAFETY: both texts end in NUL, and the log has the stated size.
            unsafe {
                let (options, values) = (options.as_ptr(), values.as_mut_ptr());
                let loaded =
                    self.driver.cuModuleLoadDataEx(&mut module, text.as_ptr(), 2, options, values);
                if loaded.is_err() && log[0] != 0 {
                    let log = String::from_utf8_lossy(&log);
                    refuse!(LIPV_ERROR_CUDA, "the driver could not compile a kernel: {log}");
                }
                loaded?;
                self.driver.cuModuleGetFunction(&mut function, module, name.as_ptr())?;
            }
            Ok(function)
        };
        KERNELS.get((self.id, *variant), || self.driver.beside_captures(compile))
    }

    /// The compute capability, such as 90, if it is enough.
    fn capability(&self, variant: &Variant) -> Result<i32> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the device is the context's.
        unsafe {
            self.driver.cuDeviceGetAttribute(&mut major, CAPABILITY_MAJOR, self.device)?;
            self.driver.cuDeviceGetAttribute(&mut minor, CAPABILITY_MINOR, self.device)?;
        }
        require!(
            major >= 7,
            LIPV_ERROR_NO_CUDA,
            "the GPU has compute capability {major}.{minor}, but lipv needs 7.0 or later"
        );
        require!(
            major >= 8 || !variant.writes_bf16(),
            LIPV_ERROR_UNSUPPORTED,
            "bf16 outputs need a GPU of compute capability 8.0 or later"
        );
        Ok(10 * major + minor)
    }

    /// Gives `work` the address of memory that lasts for what it queues on `stream`. A graph can
    /// capture that, and calls on other streams get other memory.
    pub fn with_scratch(
        &self,
        bytes: usize,
        stream: Stream,
        work: impl FnOnce(usize) -> Result,
    ) -> Result {
        static POOLS: Cache<i32, Handle> = Cache::new();
        let (driver, mut address) = (self.driver, 0);
        // SAFETY: the pool is of the stream's device.
        driver.beside_captures(|| unsafe {
            let pool = POOLS.get(self.device, || self.new_pool())?;
            driver.cuMemAllocFromPoolAsync(&mut address, bytes, pool, stream.handle())?;
            work(address).and(driver.cuMemFreeAsync(address, stream.handle()))
        })
    }

    /// The device's own pool gives its memory back at every wait, and its settings are the host's.
    fn new_pool(&self) -> Result<Handle> {
        let (driver, mut pool) = (self.driver, 0);
        // SAFETY: each value has its attribute's type.
        unsafe {
            driver.cuMemPoolCreate(&mut pool, &PoolProperties::on(self.device))?;
            let (kept, never) = (&KEPT_SCRATCH_BYTES, &0i32);
            driver.cuMemPoolSetAttribute(
                pool,
                POOL_RELEASE_THRESHOLD,
                std::ptr::from_ref(kept).cast(),
            )?;
            driver.cuMemPoolSetAttribute(
                pool,
                POOL_MAY_LINK_STREAMS,
                std::ptr::from_ref(never).cast(),
            )?;
        }
        Ok(pool)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: `enter` pushed it.
            let _ = unsafe { self.driver.cuCtxPopCurrent_v2(&mut 0) };
        }
    }
}
