//! The context that a call runs in, and what is cached for each: kernels and schedule tables.
//!
//! Caches go by a context's id, which unlike its address is never used again.

use super::driver::*;
use super::variant::Variant;
use crate::error::{Result, require};
use crate::schedule::Schedule;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{LazyLock, PoisonError, RwLock};

/// A map whose values are made once and then only read.
pub struct Cache<K, V>(RwLock<HashMap<K, V>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K: Hash + Eq, V: Copy> Cache<K, V> {
    fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        if let Some(&value) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Ok(value);
        }
        let mut map = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let value = map.get(&key).copied().map_or_else(make, Ok)?;
        map.insert(key, value);
        Ok(value)
    }
}

/// A context that is current for as long as this lives.
pub struct Context {
    pub driver: &'static Driver,
    pub device: i32,
    id: u64,
    pushed: bool,
}

impl Context {
    /// The stream's context. A default stream has none of its own: it gets the current one if that
    /// is on `device`, where the data is, and otherwise that device's primary context.
    pub fn of_stream(driver: &'static Driver, stream: Handle, device: i32) -> Result<Self> {
        static PRIMARY: LazyLock<Cache<i32, Handle>> = LazyLock::new(Cache::default);
        let (mut context, mut current_device) = (0, -1);
        // SAFETY: the stream is the caller's, and the other handles are the driver's own.
        unsafe {
            if stream > LAST_DEFAULT_STREAM {
                driver.cuStreamGetCtx(stream, &mut context)?;
                return Self::enter(driver, context);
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

    unsafe fn enter(driver: &'static Driver, context: Handle) -> Result<Self> {
        let (mut current, mut entered) = (0, Self { driver, device: 0, id: 0, pushed: false });
        // SAFETY: the caller's context is alive.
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

    /// The compute capability, such as 90.
    pub fn capability(&self) -> Result<i32> {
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
        Ok(10 * major + minor)
    }

    /// Compiles `source` on first use. Kernels stay until their context goes.
    pub fn kernel(&self, variant: &Variant, source: fn(&Variant) -> String) -> Result<Handle> {
        static KERNELS: LazyLock<Cache<(u64, Variant), Handle>> = LazyLock::new(Cache::default);
        let compile = || {
            let (text, name) = (source(variant) + "\0", format!("lipv_{}\0", variant.formula));
            let (mut module, mut function, mut log) = (0, 0, [0u8; 300]);
            let options = [JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE];
            let mut values = [log.as_mut_ptr().expose_provenance(), log.len()];
            // SAFETY: both texts end in NUL, and the log has the stated size.
            unsafe {
                self.driver
                    .cuModuleLoadDataEx(
                        &mut module,
                        text.as_ptr(),
                        2,
                        options.as_ptr(),
                        values.as_mut_ptr(),
                    )
                    .map_err(|mut refusal| {
                        refusal.message += &format!(" {}", String::from_utf8_lossy(&log));
                        refusal
                    })?;
                self.driver.cuModuleGetFunction(&mut function, module, name.as_ptr())?;
            }
            Ok(function)
        };
        KERNELS.get((self.id, *variant), || self.driver.beside_captures(compile))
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

/// A schedule's tables in each context that has used it.
#[derive(Default)]
pub struct Tables(Cache<u64, Uploaded>);

/// Device addresses in one allocation, which starts with `doubles`.
#[derive(Clone, Copy)]
pub struct Uploaded {
    pub doubles: usize,
    pub singles: usize,
    pub positions: usize,
    buffer_id: u64,
}

impl Tables {
    pub fn get(&self, context: &Context, schedule: &Schedule) -> Result<Uploaded> {
        self.0
            .get(context.id, || context.driver.beside_captures(|| upload(context.driver, schedule)))
    }
}

/// Copies on a stream of its own, so that it waits for none of the caller's work.
fn upload(driver: &Driver, schedule: &Schedule) -> Result<Uploaded> {
    let parts = [
        (schedule.doubles.as_ptr().cast(), size_of_val(&schedule.doubles[..])),
        (schedule.singles.as_ptr().cast(), size_of_val(&schedule.singles[..])),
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
        uploaded.inspect_err(|_| drop(driver.cuMemFree_v2(doubles)))
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        let free = |uploaded: &Uploaded| {
            let driver = Driver::get()?;
            let [context, id] =
                driver.describe(uploaded.doubles, [ATTRIBUTE_CONTEXT, ATTRIBUTE_BUFFER_ID])?;
            // If its context was destroyed, the address may be someone else's by now.
            if id != uploaded.buffer_id {
                return Ok(());
            }
            // SAFETY: the allocation is still ours, so its context is alive.
            unsafe {
                let _current = Context::enter(driver, context as Handle)?;
                driver.beside_captures(|| driver.cuMemFree_v2(uploaded.doubles))
            }
        };
        let tables = self.0.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        tables.values().for_each(|uploaded| drop(free(uploaded)));
    }
}
