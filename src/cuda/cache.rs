//! A short list of things that are made once and then only read.

use crate::error::{Result, make_room};
use std::sync::{PoisonError, RwLock};

pub struct Cache<K, V>(RwLock<Vec<(K, V)>>);

impl<K: PartialEq, V: Copy> Cache<K, V> {
    pub const fn new() -> Self {
        Self(RwLock::new(Vec::new()))
    }

    /// No lock is held during `make`, which may wait for a GPU that waits for another thread's call.
    /// So two threads may each make a value. Both are kept, and the first is found from then on.
    pub fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        let entries = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, value)) = entries.iter().find(|entry| entry.0 == key) {
            return Ok(value);
        }
        drop(entries);
        let value = make()?;
        let mut entries = self.0.write().unwrap_or_else(PoisonError::into_inner);
        make_room(&mut entries, 1)?;
        entries.push((key, value));
        Ok(value)
    }

    pub fn entries(&mut self) -> &[(K, V)] {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}
