//! The Ascend back end, with stand-ins for AscendCL and `atc`:
//!
//! ```sh
//! scripts/with-driver ascend cargo test --workspace --test ascend
//! ```
//!
//! Without them, the tests are ignored. `ABREAST_TEST_FULL` adds the large models and the `_expanded` cases.

mod building;
mod cases;
mod failures;
mod headers;
mod models;
#[path = "../passing/mod.rs"]
mod passing;
#[path = "../random_graphs/mod.rs"]
mod random_graphs;
mod toolkit;

use std::sync::Arc;

use abreast::hal::backend::Backend;
use abreast_ascend::AscendBackend;
use abreast_conformance::{Part, is_required};
use libtest_mimic::{Arguments, Failed, Trial};

use crate::toolkit::Toolkit;

type Outcome<T = ()> = Result<T, Failed>;

fn main() {
    let backend: Arc<dyn Backend> = Arc::new(AscendBackend::default());
    let trials = if let Some(trial) = failures::trial_of_this_process() {
        vec![trial]
    } else if is_required(backend.name()) {
        let contract = abreast_conformance::checks().into_iter().filter(|check| check.part == Part::Contract);
        let contract = abreast_conformance::trials(&backend, &Default::default(), contract.collect());
        let groups = [cases::trials(), models::trials(), contract, building::trials(), failures::trials()];
        let sweep = Trial::test("random_graphs", || random_graphs::sweep(&Toolkit::new("", &[])?.config()?, 0.9));
        groups.into_iter().flatten().chain([sweep]).chain(headers::trials()).collect()
    } else {
        vec![Trial::test("needs_the_stand_ins", || Err("see scripts/with-driver".into())).with_ignored_flag(true)]
    };
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
