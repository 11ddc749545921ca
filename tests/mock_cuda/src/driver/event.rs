//! Events.

use super::status::*;
use super::stream::{Mark, Work};
use super::{Driver, Handle, driver, insert};

#[derive(Clone, Copy)]
pub struct Event {
    pub context: Handle,
    recorded: Option<Mark>,
    /// Whether it was last recorded in a capture, so that it stands for no real work.
    captured: bool,
}

impl Driver {
    /// An event that the host may ask about.
    fn awaited(&mut self, handle: Handle) -> Status<Event> {
        let event = *self.events.get(&handle).ok_or(INVALID_HANDLE)?;
        if let Event { recorded: Some(mark), captured: true, .. } = event {
            return self
                .invalidate_capture_of(mark.stream, CAPTURED_EVENT)
                .and(Err(CAPTURED_EVENT));
        }
        self.refuse_beside_captures().and(Ok(event))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventCreate(event: &mut Handle, _flags: u32) -> Status {
    let mut driver = driver()?;
    let (context, _) = driver.current()?;
    *event = insert(&mut driver.events, Event { context, recorded: None, captured: false });
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Status {
    let mut driver = driver()?;
    let key = driver.resolve(stream)?;
    let (context, captured) = (driver.stream(key).context, driver.stream(key).capture.is_some());
    require(driver.events.get(&event).is_some_and(|it| it.context == context), INVALID_HANDLE)?;
    let recorded = Some(driver.order(key)?);
    driver.events.insert(event, Event { context, recorded, captured });
    Ok(())
}

/// The event may be of another context.
#[unsafe(no_mangle)]
pub extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> Status {
    let mut driver = driver()?;
    let (key, event) = (driver.resolve(stream)?, *driver.events.get(&event).ok_or(INVALID_HANDLE)?);
    require(flags == 0 && !event.captured, INVALID_VALUE)?;
    event.recorded.map_or(Ok(()), |mark| driver.submit(key, Work::WaitFor(mark)))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventQuery(event: Handle) -> Status {
    let mut driver = driver()?;
    let event = driver.awaited(event)?;
    driver.health(event.context)?;
    require(event.recorded.is_none_or(|mark| driver.has_reached(mark)), NOT_READY)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    let mut driver = driver()?;
    let event = driver.awaited(event)?;
    if let Some(mark) = event.recorded {
        driver.run_until(mark);
    }
    driver.health(event.context)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    driver()?.events.remove(&event).map(drop).ok_or(INVALID_HANDLE)
}
