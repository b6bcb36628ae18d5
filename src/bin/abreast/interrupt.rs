//! Ctrl-C, and its like from a service manager.

/// Has an interruption remove drafts and end child processes before it ends this one.
#[cfg(unix)]
pub fn watch() -> std::io::Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM};

    let (ready, is_ready) = std::sync::mpsc::channel();
    // The handlers are installed by the thread itself, since without it they would only swallow the signals.
    std::thread::Builder::new().name("interrupt".into()).spawn(move || {
        let signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM]);
        drop::<std::sync::mpsc::Sender<()>>(ready);
        if let Some(signal) = signals.ok().and_then(|mut signals| signals.forever().next()) {
            abreast::hal::clean_up_for_exit();
            // A shell stops its own loop only if its child died of the signal.
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    let _ = is_ready.recv();
    Ok(())
}

/// Ctrl-C reaches every process of the console by itself.
#[cfg(not(unix))]
pub fn watch() -> std::io::Result<()> {
    Ok(())
}
