//! Selectors.

use abreast::{Device, Selector};

use crate::device::AbreastDevice;
use crate::error::{AbreastError, Outcome};
use crate::pointer::{Give, Hold, Keep, Take, Text};

/// A rule that chooses devices.
pub struct AbreastSelector(pub(crate) Selector);

/// Scores a device. A negative score rules it out. It must return, and not throw or jump.
pub type AbreastScore = extern "C" fn(device: Keep<AbreastDevice>, context: Hold) -> i64;

/// Chooses by name: `BACKEND[:KIND][:INDEX]` or `KIND[:INDEX]`, as in `cuda:0`, `opencl:gpu` or `npu`.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_selector_parse(name: Text, selector: Give<AbreastSelector>) -> Outcome {
    selector.fill("selector", || Ok(AbreastSelector(name.get("name")?.parse()?)))
}

/// Chooses this very device, which may be a sub-device.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_selector_of_device(device: Keep<AbreastDevice>, selector: Give<AbreastSelector>) -> Outcome {
    selector.fill("selector", || Ok(AbreastSelector(device.get("device")?.device.clone().into())))
}

/// Chooses the device with the highest score, and the first of equals.
///
/// `score` is called with `context`, which may be NULL, on whichever thread selects devices or makes a
/// session. Both must also outlive any config that the selector is put in.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_selector_scored(
    score: Option<AbreastScore>,
    context: Hold,
    selector: Give<AbreastSelector>,
) -> Outcome {
    selector.fill("selector", || {
        let score = score.ok_or_else(|| AbreastError::invalid("score is NULL".into()))?;
        let rule = move |device: &Device| Some(score(Keep(Some(&device.into())), context)).filter(|score| *score >= 0);
        Ok(AbreastSelector(Selector::scored(rule)))
    })
}

/// Deletes a selector.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_selector_delete(selector: Take<AbreastSelector>) {
    selector.delete();
}
