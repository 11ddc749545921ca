//! The driver's rules, through its exports.

use cuda::driver::status::*;
use cuda::driver::{Handle, allocation::*, capture::*, context::*, event::*};
use cuda::driver::{hooks::*, module::*, stream::*};
use std::ffi::CString;
use std::sync::{Mutex, MutexGuard, PoisonError};

const POOL: PoolProperties =
    PoolProperties { allocation_type: 1, handle_types: 0, location_type: 1, device: 0 };

/// What a call writes through its pointer.
#[track_caller]
fn made<T: Default>(call: impl FnOnce(&mut T) -> Status) -> T {
    let mut value = T::default();
    call(&mut value).unwrap();
    value
}

/// A current context on device 0, with a stream and a kernel that adds 1 to a word.
struct Gpu {
    context: Handle,
    stream: Handle,
    function: Handle,
    /// Captures, holds and counts reach across threads, so the tests take turns.
    _turn: MutexGuard<'static, ()>,
}

impl Gpu {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        cuInit(0).unwrap();
        let context = made(|it| cuCtxCreate_v2(it, 0, 0));
        let text = CString::new(super::module("red.global.add.u32 [%out], 1;")).unwrap();
        // SAFETY: both texts end in NUL.
        let function = unsafe {
            let module = made(|it| cuModuleLoadDataEx(it, text.as_ptr(), 0, 0, 0));
            made(|it| cuModuleGetFunction(it, module, c"test".as_ptr()))
        };
        Self { context, stream: made(|it| cuStreamCreate(it, 0)), function, _turn }
    }

    fn zeroed_word(&self) -> u64 {
        let word = made(|it| cuMemAlloc_v2(it, 4));
        cuMemsetD32Async(word, 0, 1, self.stream).unwrap();
        word
    }

    fn increment(&self, word: u64) -> Status {
        let (parameters, stream) = ([(&raw const word).cast()], self.stream);
        // SAFETY: the kernel has this one parameter.
        unsafe {
            cuLaunchKernel(self.function, 1, 1, 1, 1, 1, 1, 0, stream, parameters.as_ptr(), 0)
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        cuCtxDestroy_v2(self.context).unwrap();
    }
}

fn read(word: u64, stream: Handle) -> u32 {
    // SAFETY: there is room for the word.
    made(|it: &mut u32| unsafe { cuMemcpyDtoHAsync_v2((&raw mut *it).cast(), word, 4, stream) })
}

#[test]
fn work_runs_only_as_far_as_the_host_waits() {
    let gpu = Gpu::new();
    let (word, event) = (gpu.zeroed_word(), made(|it| cuEventCreate(it, 0)));
    let non_blocking = made(|it| cuStreamCreate(it, 1));
    gpu.increment(word).unwrap();
    cuEventRecord(event, gpu.stream).unwrap();
    gpu.increment(word).unwrap();
    assert_eq!(read(word, non_blocking), cuda::memory::GARBAGE as u32);
    assert_eq!(cuEventQuery(event), Err(NOT_READY));
    assert_eq!([cuEventSynchronize(event), cuEventQuery(event)], [Ok(()); 2]);
    assert_eq!(read(word, non_blocking), 1);
    assert_eq!(read(word, 0), 2, "the legacy stream waits for blocking ones");
}

#[test]
fn a_free_before_use_is_caught() {
    let gpu = Gpu::new();
    let word = made(|it| cuMemAlloc_v2(it, 4));
    assert_eq!([gpu.increment(word), cuMemFree_v2(word)], [Ok(()); 2]);
    assert_eq!([cuStreamSynchronize(gpu.stream), cuCtxSynchronize()], [Err(LAUNCH_FAILED); 2]);
}

#[test]
fn stream_ordered_memory_lives_from_its_allocation_to_its_free() {
    let gpu = Gpu::new();
    let (pool, before) = (made(|it| cuMemPoolCreate(it, &POOL)), mock_live_allocations());
    let word = made(|it| cuMemAllocFromPoolAsync(it, 4, pool, gpu.stream));
    assert_eq!([gpu.increment(word), cuCtxSynchronize()], [Ok(()); 2]);
    assert_eq!(mock_live_allocations(), before + 1);
    assert_eq!([cuMemFreeAsync(word, gpu.stream), gpu.increment(word)], [Ok(()); 2]);
    assert_eq!(cuCtxSynchronize(), Err(LAUNCH_FAILED));
    assert_eq!(mock_live_allocations(), before);
}

#[test]
fn a_kernel_keeps_to_its_context_and_its_device() {
    let gpu = Gpu::new();
    cuCtxPushCurrent_v2(made(|it| cuDevicePrimaryCtxRetain(it, 1))).unwrap();
    let (foreign, managed) =
        (made(|it| cuMemAlloc_v2(it, 4)), made(|it| cuMemAllocManaged(it, 4, 1)));
    assert_eq!(gpu.increment(foreign), Err(INVALID_HANDLE));
    cuCtxPopCurrent_v2(None).unwrap();
    assert_eq!(gpu.increment(managed).and_then(|()| cuCtxSynchronize()), Ok(()));
    assert_eq!(gpu.increment(foreign).and_then(|()| cuCtxSynchronize()), Err(LAUNCH_FAILED));
}

#[test]
fn a_new_context_may_have_an_old_handle_but_never_an_old_id() {
    let _gpu = Gpu::new();
    let [first, second] = [(); 2].map(|()| {
        let context = made(|it| cuCtxCreate_v2(it, 0, 0));
        let id = made(|it| cuCtxGetId(context, it));
        cuCtxDestroy_v2(context).unwrap();
        (context, id)
    });
    assert!(first.0 == second.0 && first.1 != second.1);
}

#[test]
fn a_green_stream_gives_its_context_in_two_calls() {
    let gpu = Gpu::new();
    let stream = made(|it| mock_green_stream(1, it));
    assert_eq!(cuStreamGetCtx(stream, &mut 0), Err(NOT_SUPPORTED));
    assert_eq!(made(|it| cuStreamGetGreenCtx(gpu.stream, it)), 0);
    let green = made(|it| cuStreamGetGreenCtx(stream, it));
    assert_eq!(cuCtxPushCurrent_v2(green), Err(INVALID_CONTEXT));
    cuCtxPushCurrent_v2(made(|it| cuCtxFromGreenCtx(it, green))).unwrap();
    assert_eq!(made(|it| cuCtxGetDevice(it)), 1);
}

#[test]
fn a_graph_replays_its_work_and_its_allocations() {
    let gpu = Gpu::new();
    let (word, pool) = (gpu.zeroed_word(), made(|it| cuMemPoolCreate(it, &POOL)));
    cuStreamBeginCapture_v2(gpu.stream, GLOBAL).unwrap();
    let scratch = made(|it| cuMemAllocFromPoolAsync(it, 4, pool, gpu.stream));
    let calls = [gpu.increment(scratch), gpu.increment(word), cuMemFreeAsync(scratch, gpu.stream)];
    assert_eq!(calls, [Ok(()); 3]);
    let graph = made(|it| cuStreamEndCapture(gpu.stream, it));
    let executable = made(|it| cuGraphInstantiateWithFlags(it, graph, 0));
    for launches in 0..3 {
        assert_eq!(read(word, gpu.stream), launches);
        cuGraphLaunch(executable, gpu.stream).unwrap();
    }
}

#[test]
fn unsafe_calls_invalidate_a_capture() {
    let gpu = Gpu::new();
    let (word, other) = (gpu.zeroed_word(), made(|it| cuStreamCreate(it, 1)));
    let refused = Err(STREAM_CAPTURE_UNSUPPORTED);
    let calls: [(i32, &(dyn Fn() -> Status + Sync), Status); _] = [
        (GLOBAL, &|| cuMemAlloc_v2(&mut 0, 4), refused),
        (GLOBAL, &|| cuMemFree_v2(word), refused),
        (GLOBAL, &|| cuMemFreeAsync(word, other), refused),
        (GLOBAL, &|| cuStreamSynchronize(other), refused),
        (RELAXED, &|| cuMemAlloc_v2(&mut 0, 4), Ok(())),
        (RELAXED, &|| cuStreamSynchronize(other), Ok(())),
        (RELAXED, &|| cuStreamSynchronize(gpu.stream), refused),
        (RELAXED, &|| cuCtxSynchronize(), refused),
        (RELAXED, &|| cuMemsetD32Async(word, 0, 1, 0), Err(STREAM_CAPTURE_IMPLICIT)),
    ];
    for (index, (mut mode, call, expected)) in calls.into_iter().enumerate() {
        cuStreamBeginCapture_v2(gpu.stream, GLOBAL).unwrap();
        let on_another_thread = || {
            cuCtxPushCurrent_v2(gpu.context)
                .and(cuThreadExchangeStreamCaptureMode(&mut mode))
                .unwrap();
            assert_eq!(call(), expected, "call {index}");
        };
        std::thread::scope(|scope| scope.spawn(on_another_thread).join().unwrap());
        let ended = cuStreamEndCapture(gpu.stream, &mut 0);
        assert_eq!(ended, expected.or(Err(STREAM_CAPTURE_INVALIDATED)), "call {index}");
    }
}

#[test]
fn a_held_device_blocks_no_other() {
    let gpu = Gpu::new();
    mock_hold(1, true).unwrap();
    let blocked = std::thread::spawn(|| {
        cuCtxPushCurrent_v2(made(|it| cuDevicePrimaryCtxRetain(it, 1)))?;
        cuMemAlloc_v2(&mut 0, 4)
    });
    while mock_held_calls() == 0 {
        std::thread::yield_now();
    }
    assert_eq!(read(gpu.zeroed_word(), gpu.stream), 0);
    mock_hold(1, false).unwrap();
    assert_eq!((blocked.join().unwrap(), mock_held_calls()), (Ok(()), 0));
}

#[test]
fn skipped_launches_are_listed_and_untouched_memory_is_free() {
    let gpu = Gpu::new();
    let (huge, mut rows) = (made(|it| cuMemAlloc_v2(it, 64 << 30)), [[0; 4]; 2]);
    let calls =
        [mock_skip_kernels(true), gpu.increment(huge), gpu.increment(0), cuCtxSynchronize()];
    assert_eq!(calls, [Ok(()); 4]);
    // SAFETY: there is room for more than one row.
    let counts = [(); 2].map(|()| unsafe { mock_launches(rows.as_mut_ptr(), 1) });
    assert_eq!((counts, rows), ([2, 0], [[1; 4], [0; 4]]));
}
