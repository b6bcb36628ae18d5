//! Device query, and sub-devices.

use abreast_hal::{Affinity, Aspect, Command, Device, Error, MemoryKind, Split};

use super::increment::Increment;
use super::{Clause, offered, require};
use crate::check::{Outcome, Verdict};

pub(super) const CLAUSES: &[Clause] = &[
    ("device_query", query),
    ("sub_devices_equally", equally),
    ("sub_devices_by_counts", by_counts),
    ("sub_devices_by_affinity", by_affinity),
];

fn query(device: &Device) -> Verdict<()> {
    let info = device.info();
    require!(!info.name.trim().is_empty() && !info.name.contains('\0'), "its name is {:?}", info.name);
    let counts = [info.compute_units, info.max_work_group_size].map(|count| count.map(u64::from));
    let sizes = [info.memory_bytes, info.max_allocation_bytes, info.import_alignment];
    require!(
        !sizes.contains(&Some(0)) && !counts.contains(&Some(0)) && info.uuid != Some([0; 16]),
        "it reports zero for what it doesn't know: {info:?}"
    );
    for (what, part) in [("largest buffer", info.max_allocation_bytes), ("free memory", device.memory_free())] {
        let fits = part.zip(info.memory_bytes).is_none_or(|(part, all)| part <= all);
        require!(fits, "its {what} is larger than its memory");
    }
    require!(!device.has(Aspect::Images) || info.images.is_some(), "it has images, and no limits for them");
    let has_language = device.kernel_language().is_some();
    require!(!has_language || info.max_work_group_size.is_some(), "it runs kernels, and has no limit on their groups");
    Ok(())
}

/// Its compute units, if there are enough to divide.
fn units(device: &Device) -> Verdict<u32> {
    let most = device.info().max_sub_devices.unwrap_or(0);
    let units = device.info().compute_units.filter(|&units| units.min(most) > 1);
    units.ok_or_else(|| Outcome::Unsupported("it has no sub-devices".into()))
}

fn equally(device: &Device) -> Verdict<()> {
    let all = units(device)?;
    let parts = offered(device.split(&Split::Equally(all / 2)))?;
    expect_units(&parts, &vec![all / 2; (all / (all / 2)) as usize])?;
    let outcome = device.split(&Split::Equally(all + 1));
    require!(matches!(outcome, Err(Error::OverLimit { .. })), "more units than it has gave {outcome:?}");
    work_like_any_device(device, &parts)
}

fn by_counts(device: &Device) -> Verdict<()> {
    let counts = vec![1, units(device)? - 1];
    let parts = offered(device.split(&Split::ByCounts(counts.clone())))?;
    expect_units(&parts, &counts)?;
    work_like_any_device(device, &parts)
}

fn by_affinity(device: &Device) -> Verdict<()> {
    let all = units(device)?;
    let parts = offered(device.split(&Split::ByAffinity(Affinity::Next)))?;
    let shared_out: u32 = parts.iter().filter_map(|part| part.info().compute_units).sum();
    require!(parts.len() > 1 && shared_out <= all, "{} sub-devices have {shared_out} of {all} units", parts.len());
    work_like_any_device(device, &parts[..2])
}

fn expect_units(parts: &[Device], expected: &[u32]) -> Verdict<()> {
    let actual: Vec<_> = parts.iter().filter_map(|part| part.info().compute_units).collect();
    require!(actual == expected, "the sub-devices have {actual:?} compute units, not {expected:?}");
    Ok(())
}

fn work_like_any_device(parent: &Device, parts: &[Device]) -> Verdict<()> {
    let mut running = Vec::new();
    for (number, part) in parts.iter().enumerate() {
        require!(part.parent() == Some(parent), "{part:?} has another parent");
        query(part)?;
        let (increment, queue) = (Increment::new(part, 1 << 16)?, part.queue()?);
        let buffer = increment.buffer(10 * number)?;
        increment.there_and_back(&queue, &buffer, 2)?.submit(&[])?;
        running.push((increment, buffer, queue));
    }
    for (number, (increment, buffer, queue)) in running.iter().enumerate() {
        increment.expect(buffer, 10 * number + 4)?;
        let foreign = Command::Fill { to: parent.allocate(4, MemoryKind::Device)?, byte: 0 };
        require!(queue.record(vec![foreign]).is_err(), "a sub-device took its parent's buffer");
    }
    Ok(())
}
