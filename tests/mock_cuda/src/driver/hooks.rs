//! The exports that only the mock has. lib.rs describes them.

use super::context::{DEVICES, Origin, check_device};
use super::status::Status;
use super::stream::Role;
use super::{Handle, driver, lock};
use std::sync::{Condvar, Mutex};

struct Holds {
    held: [bool; DEVICES as usize],
    blocked_calls: usize,
}

static HOLDS: Mutex<Holds> = Mutex::new(Holds { held: [false; _], blocked_calls: 0 });
static RELEASED: Condvar = Condvar::new();

/// Blocks, with no lock, while the current context's device is held.
pub fn wait_while_held() -> Status {
    let (_, device) = driver()?.current()?;
    let mut holds = HOLDS.lock().unwrap();
    holds.blocked_calls += 1;
    RELEASED.wait_while(holds, |holds| holds.held[device as usize]).unwrap().blocked_calls -= 1;
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn mock_hold(device: i32, held: bool) -> Status {
    check_device(device)?;
    HOLDS.lock().unwrap().held[device as usize] = held;
    RELEASED.notify_all();
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn mock_held_calls() -> usize {
    HOLDS.lock().unwrap().blocked_calls
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mock_launches(out: *mut [u32; 4], capacity: usize) -> usize {
    let launches = std::mem::take(&mut lock().thread().launches);
    for (index, &launch) in launches.iter().take(capacity).enumerate() {
        // SAFETY: the caller gives room for `capacity` rows.
        unsafe { out.add(index).write(launch) };
    }
    launches.len()
}

#[unsafe(no_mangle)]
pub extern "C" fn mock_skip_kernels(skip: bool) -> Status {
    lock().thread().skips_kernels = skip;
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn mock_live_allocations() -> usize {
    lock().memory.live()
}

#[unsafe(no_mangle)]
pub extern "C" fn mock_green_stream(device: i32, stream: &mut Handle) -> Status {
    let mut driver = driver()?;
    let context = driver.create_context(device, Origin::Green)?;
    *stream = driver.create_stream(context, Role::NonBlocking);
    Ok(())
}
