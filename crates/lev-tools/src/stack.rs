//! Gives code that recurses over untrusted data a large stack.
//!
//! An overflow ends the whole process, and the stacks of the runtime's threads are small.

/// This is address space only: a page costs memory once it is used.
const STACK_BYTES: usize = 256 << 20;

/// Blocks until `work` is done. A panic in it becomes an error.
pub(crate) fn with_room<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| format!("cannot start a thread: {error}"))?;
        thread.join().unwrap_or_else(|_| Err("the parser broke down".into()))
    })
}
