//! Child processes that never outlive this one.

use std::io;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::time::timeout;

const GRACE: Duration = Duration::from_secs(10);

/// Starts a process that is killed when its handle is dropped or, on Linux, when the calling thread dies.
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code)]
    // SAFETY: the closure makes one system call and allocates nothing, so it may run between fork and exec.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    command.kill_on_drop(true).spawn()
}

/// Asks a process to end, and kills it if it does not.
pub async fn stop(child: &mut Child) -> io::Result<()> {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        kill_process(pid, Signal::TERM)?;
    }
    if timeout(GRACE, child.wait()).await.is_err() {
        child.kill().await?;
    }
    Ok(())
}
