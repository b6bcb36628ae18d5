//! Wakes tasks on a thread of ours. A waker may run anything, and a driver's callback may not call the driver.

use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, LazyLock};
use std::task::{Wake, Waker};
use std::thread;

static RELAY: LazyLock<Option<Sender<Waker>>> = LazyLock::new(|| {
    let (sender, wakers) = channel::<Waker>();
    let serve = move || {
        for waker in wakers {
            // One task's panic, which has been reported, must not leave every other asleep.
            let _ = std::panic::catch_unwind(|| waker.wake());
        }
    };
    thread::Builder::new().name("abreast-wake".into()).spawn(serve).ok().map(|_| sender)
});

struct Relayed {
    waker: parking_lot::Mutex<Option<Waker>>,
    relay: &'static Sender<Waker>,
}

impl Wake for Relayed {
    fn wake(self: Arc<Self>) {
        if let Some(waker) = self.waker.lock().take() {
            // The thread never ends.
            let _ = self.relay.send(waker);
        }
    }
}

/// A waker that only hands `waker` to the relay, if there is a thread to be had for that.
pub(crate) fn relayed(waker: Waker) -> Option<Waker> {
    Some(Arc::new(Relayed { waker: Some(waker).into(), relay: RELAY.as_ref()? }).into())
}
