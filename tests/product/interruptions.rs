//! Planning can be stopped, on request or by the time-out.

use std::time::Duration;

use abreast::Session;
use abreast::graph::Error::{Interrupted, Timeout};
use abreast::graph::ops::Unary;

use crate::stand_in::config;
use crate::support::Example;

fn long_chain() -> Example {
    Example::chain([Unary::Sin, Unary::Cos].repeat(1000))
}

#[test]
fn an_interrupted_session_stays_usable() {
    let example = long_chain();
    let session = Session::with_config(&example.model, &config("cpu", &[])).unwrap();
    let outcome = abreast::interruptible(|| true, || example.run(&session));
    assert!(matches!(outcome, Err(abreast::Error::Graph(Interrupted))));
    example.run(&session).unwrap();
}

#[test]
fn the_time_out_reaches_planning() {
    let (example, mut config) = (long_chain(), config("cpu", &[]));
    config.timeout = Some(Duration::from_nanos(1));
    let error = example.run(&Session::with_config(&example.model, &config).unwrap()).unwrap_err();
    assert!(matches!(&error, abreast::Error::Graph(error) if matches!(error.cause(), Timeout { .. })), "{error}");
}
