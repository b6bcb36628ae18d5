//! Finding out where a stage runs fastest, and keeping the answer.

mod agreement;
mod entrant;
mod link;
mod probe;
mod stopwatch;
mod study;
mod verdict;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use abreast_graph::{Program, Tensor};
use abreast_hal::ArtifactCache;
use parking_lot::Mutex;

use self::study::Study;
pub(crate) use self::verdict::Verdict;
use crate::engine::Core;
use crate::placement::Choice;
use crate::plan::Plan;
use crate::planner::Planner;
use crate::roster::{DeviceIndex, Roster};
use crate::search::Link;
use crate::{Options, Progress, Result, work};

/// A verdict stands for graphs of up to this many times more, or less, work. So a new sequence length
/// is not measured, and a batch thirty times larger is.
const REACH: f64 = 4.0;

/// A session's measurements: in memory, and in the cache.
pub(crate) struct Notebook {
    cache: ArtifactCache,
    /// The model, the devices and the options.
    subject: String,
    pages: Mutex<Pages>,
    /// Held while measuring, since two measurements at once would spoil each other.
    links: Mutex<HashMap<DeviceIndex, Link>>,
}

#[derive(Default)]
struct Pages {
    /// By [`work::stage_key`].
    verdicts: HashMap<String, Vec<Arc<Verdict>>>,
    /// The winner of the latest study, which is the best guess once time has run out.
    favourite: Option<Choice>,
    studies: usize,
    spent: Duration,
}

impl Notebook {
    pub fn new(program: &Program, roster: &Roster, options: &Options) -> Self {
        // Weights don't change how fast a model is, so its nodes and its size stand for it.
        let mut model = blake3::Hasher::new();
        for node in program.nodes().iter().filter(|_| options.policy != crate::Policy::Priority) {
            model.update(node.name.as_bytes()).update(b"\0").update(node.op_type.as_bytes());
        }
        let sizes: Vec<_> = program.files().iter().map(|file| file.size()).collect();
        let (inputs, budget) = (program.inputs(), options.measuring_budget);
        let subject = format!("{} {sizes:?} {inputs:?} {budget:?} {}", model.finalize(), roster.fingerprint(options));
        Self { cache: options.cache.clone(), subject, pages: Mutex::default(), links: Mutex::default() }
    }

    /// How many stages were measured, and how long that took.
    pub fn effort(&self) -> (usize, Duration) {
        let pages = self.pages.lock();
        (pages.studies, pages.spent)
    }

    pub fn verdicts(&self) -> HashMap<String, Vec<Verdict>> {
        let copies = |verdicts: &Vec<Arc<Verdict>>| verdicts.iter().map(|verdict| Verdict::clone(verdict)).collect();
        self.pages.lock().verdicts.iter().map(|(stage, verdicts)| (stage.clone(), copies(verdicts))).collect()
    }

    /// Takes up the verdicts of a compiled file.
    pub fn adopt(&self, verdicts: HashMap<String, Vec<Verdict>>, roster: &Roster) {
        self.pages
            .lock()
            .verdicts
            .extend(verdicts.into_iter().map(|(stage, verdicts)| (stage, sound(verdicts, roster))));
    }

    /// The plans for a stage that several devices contend for. `None` if it must be measured, and `inputs` are missing.
    pub fn plans(
        &self,
        core: &Core,
        planner: &mut Planner,
        contenders: &[DeviceIndex],
        inputs: Option<&[Tensor]>,
    ) -> Result<Option<Vec<Plan>>> {
        let (stage, size) = (work::stage_key(planner.graph()), work::of_nodes(planner.graph()).iter().sum());
        if let Some(plans) = self.without_measuring(core, planner, &stage, size)? {
            return Ok(Some(plans));
        }
        let Some(inputs) = inputs else { return Ok(None) };
        let mut links = self.links.lock();
        // Another thread may have measured a shape like this one meanwhile.
        if let Some(plans) = self.without_measuring(core, planner, &stage, size)? {
            return Ok(Some(plans));
        }
        let (started, spent) = (Instant::now(), self.effort().1);
        let outcome = Study::new(core, planner, inputs, spent, &mut links).run(contenders);
        core.options.tell(Progress::Done);
        let mut pages = self.pages.lock();
        pages.spent += started.elapsed();
        pages.studies += 1;
        let (verdict, plans) = outcome?;
        pages.favourite = Some(Choice::in_order(verdict.choices[0].order.clone()));
        let known = pages.verdicts.entry(stage.clone()).or_default();
        known.push(verdict);
        // What was measured while a device was failing says little about another day.
        if planner.setbacks.is_empty() && core.roster.losses() == 0 {
            let known: Vec<&Verdict> = known.iter().map(Arc::as_ref).collect();
            self.cache.put(&self.key(&stage), &serde_json::to_vec(&known).unwrap_or_default());
        }
        Ok(Some(plans))
    }

    fn without_measuring(
        &self,
        core: &Core,
        planner: &mut Planner,
        stage: &str,
        size: f64,
    ) -> Result<Option<Vec<Plan>>> {
        let (nearest, favourite, is_late) = {
            let mut pages = self.pages.lock();
            let (favourite, is_late) = (pages.favourite.clone(), pages.spent >= core.options.measuring_budget);
            let stored = || self.cache.get(&self.key(stage)).and_then(|bytes| serde_json::from_slice(&bytes).ok());
            let known =
                pages.verdicts.entry(stage.into()).or_insert_with(|| sound(stored().unwrap_or_default(), &core.roster));
            let distance = |verdict: &Verdict| (verdict.work / size).max(size / verdict.work);
            let nearest = known.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)));
            (nearest.filter(|verdict| is_late || distance(verdict) <= REACH).cloned(), favourite, is_late)
        };
        // A device that was wrong for other shapes is not trusted with these.
        let all_known = self.pages.lock().verdicts.get(stage).cloned().unwrap_or_default();
        for (device, reason) in all_known.iter().flat_map(|verdict| &verdict.wrong) {
            planner.exclude(*device, reason.clone());
        }
        let Some(verdict) = nearest else {
            let guess = favourite.unwrap_or_else(|| Choice::in_order(core.roster.preference()));
            return is_late
                .then(|| Ok(vec![core.lanes.with(0, |lane| planner.build(&guess, None, lane))?]))
                .transpose();
        };
        let build = |(replica, choice)| core.lanes.with(replica, |lane| planner.build_measured(choice, &verdict, lane));
        verdict.choices.iter().enumerate().map(build).collect::<Result<_>>().map(Some)
    }

    fn key<'a>(&'a self, stage: &'a str) -> [&'a [u8]; 3] {
        [b"verdicts", self.subject.as_bytes(), stage.as_bytes()]
    }
}

fn sound(verdicts: Vec<Verdict>, roster: &Roster) -> Vec<Arc<Verdict>> {
    verdicts.into_iter().filter(|verdict| verdict.is_sound(roster.devices.len())).map(Arc::new).collect()
}
