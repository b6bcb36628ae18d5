//! Starts runs without waiting for them: from host tensors, and on a device's own queue.
//!
//! `cargo run --example submit [DEVICE]`

mod shared;

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use abreast::{Config, DeviceTensor, Model, Session};

use self::shared::{DIGITS, MODEL, Result, config_from_arguments, image, likeliest};

/// What it reads in each of the two ways.
pub fn read_digits(config: &Config) -> Result<[Vec<usize>; 2]> {
    let session = Session::with_config(&Model::load(MODEL)?, config)?;
    Ok([block_on(from_the_host(&session))?, block_on(on_the_device(&session))?])
}

/// The session's threads copy and run. A `Pending` can be polled, waited for, or awaited.
async fn from_the_host(session: &Session) -> Result<Vec<usize>> {
    let mut pending = Vec::new();
    for index in 0..DIGITS.len() {
        pending.push(session.submit([("image", image(index)?)])?);
    }
    println!("{} runs had ended when the last was submitted", pending.iter().filter(|run| run.is_done()).count());

    let mut digits = Vec::new();
    for run in pending {
        digits.push(likeliest(run.await?.tensor("probabilities")?)?);
    }
    Ok(digits)
}

/// No thread waits here: the driver wakes the task. A `Fence` can be polled, waited for, or awaited too.
async fn on_the_device(session: &Session) -> Result<Vec<usize>> {
    let input = DeviceTensor::upload(&session.devices()[0], &image(0)?)?;
    let mut bound = session.bind([("image", input.clone())])?;

    let mut digits = Vec::new();
    for index in 0..DIGITS.len() {
        input.buffer().write(image(index)?.bytes())?;
        let fence = bound.submit(&[])?;
        fence.clone().await?;
        digits.push(likeliest(&bound.output("probabilities")?.download()?)?);
        println!("read {} in {:?} by the device's clock", digits[index], fence.elapsed());
    }
    Ok(digits)
}

/// The smallest executor. Tokio's, or any other, serves as well.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Sleeper(Thread);
    impl Wake for Sleeper {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Sleeper(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

fn main() -> Result<()> {
    read_digits(&config_from_arguments()?).map(drop)
}
