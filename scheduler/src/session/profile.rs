//! Timing each partition and each kernel of a run.

use abreast_graph::Value;

use super::Scheduler;
use super::execution::Execution;
use super::stage::Replicas;
use crate::runtime::{Located, Pass, Target, Transfers};
use crate::{PartitionTime, Profile, Result};

impl Scheduler {
    /// Runs the model, timing each partition and each kernel.
    pub fn profile(&self, inputs: Vec<Value>) -> Result<Profile> {
        let runtime = &self.core.runtime;
        // The transfers' times come from a run that has nothing to compile or to allocate.
        let events = Execution::new(&self.core).run(inputs.clone())?.events;
        let (mut partitions, mut listed) = (Vec::<PartitionTime>::new(), 0);
        let mut time_stage = |replicas: &Replicas, plan_index: usize, inputs: &[Value], targets: &[Target]| {
            let (plan, mut transfers) = (&replicas.plans[plan_index], Transfers::default());
            let inputs: Vec<_> = inputs.iter().map(Located::where_it_began).collect();
            let times = runtime.lanes.with(plan_index, |lane| {
                let mut pass = Pass::new(runtime, plan, lane, &mut transfers);
                pass.targets = targets;
                pass.time(&inputs)
            })?;
            let began = partitions.iter().map(PartitionTime::end).max().unwrap_or_default();
            for (number, (times, step)) in times.into_iter().zip(&plan.steps).enumerate() {
                partitions.push(PartitionTime {
                    partition: listed + number,
                    device: runtime.devices.id(step.device).clone(),
                    start: began + times.start,
                    copy_in: times.copy_in,
                    run: times.run,
                    copy_out: times.copy_out,
                    kernels: times.kernels,
                });
            }
            listed += plan.steps.len() + usize::from(!plan.placement.stage.on_host.is_empty());
            Ok(())
        };
        let mut execution = Execution::new(&self.core);
        execution.observer = Some(&mut time_stage);
        let mut report = execution.run(inputs)?.report();
        report.events.splice(..0, events);
        Ok(Profile { report, partitions })
    }
}
