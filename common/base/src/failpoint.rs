//! Named gaps in the protocol, where tests make a process die, freeze or fail.
//! Without the `failpoints` feature they compile to nothing.

use crate::Result;

#[cfg(not(feature = "failpoints"))]
#[inline(always)]
pub fn reach(_name: &'static str) -> Result<()> {
    Ok(())
}

/// `FAILPOINTS="name=2*off->1*return(kill)"`. The actions are `kill`, `freeze`, `fail` and
/// `outage`.
#[cfg(feature = "failpoints")]
pub fn reach(name: &'static str) -> Result<()> {
    use rustix::process::{Signal, getpid, kill_process};

    static SETUP: std::sync::Once = std::sync::Once::new();
    SETUP.call_once(|| std::mem::forget(fail::FailScenario::setup()));
    let Some(action) = fail::eval(name, Option::unwrap_or_default) else {
        return Ok(());
    };
    eprintln!("reached failpoint {name}");
    let signal = match action.as_str() {
        "kill" => Signal::KILL,
        "freeze" => Signal::STOP,
        "outage" => crate::bail!(Outage, "failpoint {name}"),
        _ => crate::bail!(Transient, "failpoint {name}"),
    };
    kill_process(getpid(), signal).map_err(std::io::Error::from)?;
    // Another thread may take the signal, and this one must not run on meanwhile.
    std::thread::sleep(std::time::Duration::from_millis(100));
    Ok(())
}
