//! One bound on all the bodies that a worker keeps copies of. Envoy ends a VM that outgrows 1 GiB.

use std::cell::Cell;
use std::rc::Rc;

/// The rest of the VM's memory is for the body that is being read, the ledger, and passing copies of these.
const MAX_BYTES: usize = 384 << 20;

/// Its clones are one, so that the filters of a worker can share it.
#[derive(Clone, Default)]
pub struct Memory(Rc<Cell<usize>>);

/// Counts some bytes for as long as it lives.
#[derive(Default)]
pub struct Held {
    memory: Memory,
    bytes: usize,
}

impl Memory {
    pub fn has_room(&self, bytes: usize) -> bool {
        self.0.get().saturating_add(bytes) <= MAX_BYTES
    }

    pub fn hold(&self, bytes: usize) -> Option<Held> {
        self.has_room(bytes).then(|| self.count(bytes))
    }

    /// For a copy that a request can do without. Those take at most half, so that the others find room.
    pub fn hold_spare(&self, bytes: usize) -> Option<Held> {
        self.has_room(bytes.saturating_add(MAX_BYTES / 2)).then(|| self.count(bytes))
    }

    /// For a copy that exists already, and whose owner has asked for room.
    pub fn count(&self, bytes: usize) -> Held {
        self.0.update(|all| all + bytes);
        Held { memory: self.clone(), bytes }
    }
}

impl Held {
    /// As `hold_spare`.
    pub fn grow(&mut self, bytes: usize) -> bool {
        self.memory.hold_spare(bytes).map(|mut more| self.bytes += std::mem::take(&mut more.bytes)).is_some()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.memory.0.update(|all| all - self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spare_copies_leave_half_for_the_others_and_all_comes_back() {
        let memory = Memory::default();
        let mut spare = memory.hold_spare(MAX_BYTES / 4).unwrap();
        assert!(spare.grow(MAX_BYTES / 4) && !spare.grow(1) && memory.hold_spare(1).is_none());
        let needed = memory.hold(MAX_BYTES / 2).unwrap();
        assert!(memory.hold(1).is_none());
        drop((spare, needed));
        assert!(memory.has_room(MAX_BYTES));
    }
}
