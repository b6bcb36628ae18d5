//! Pools and queries of layers' times.

use std::sync::Mutex;

use crate::graph::Graph;
use crate::model::LayerTime;
use crate::objects::{self, Handle};
use crate::{INVALID_ARGUMENT, NOT_AVAILABLE, Pointer, entry_points, give, require};

const RECORD: usize = 368;

struct Pool(u32);

struct Query(Mutex<Vec<u8>>);

pub fn store(query: Handle, times: &[LayerTime]) {
    let mut records = vec![0u8; times.len() * RECORD];
    for (bytes, time) in records.chunks_exact_mut(RECORD).zip(times) {
        let record = Pointer(bytes.as_mut_ptr() as usize);
        // The real compiler adds to the names of layers that it changes.
        record.set_text(0, &format!("{}?t_{}", time.name, time.kind));
        record.set_text(256, time.kind);
        record.set(308, if time.kind == "Reshape" { 2u32 } else { 3 });
        record.set(312, [time.start.as_nanos() as u64, time.duration.as_nanos() as u64]);
    }
    *objects::get::<Query>(query).0.lock().unwrap() = records;
}

entry_points! {
    fn create_pool(graph: Handle, count: u32, target: Pointer) {
        require(objects::get::<Graph>(graph).is_profiled, NOT_AVAILABLE)?;
        objects::create(graph, Pool(count), target)
    }

    fn destroy_pool(pool: Handle) {
        objects::destroy::<Pool>(pool)
    }

    fn create_profile(pool: Handle, index: u32, target: Pointer) {
        require(index < objects::get::<Pool>(pool).0, INVALID_ARGUMENT)?;
        objects::create(pool, Query(Mutex::default()), target)
    }

    fn destroy_profile(query: Handle) {
        objects::destroy::<Query>(query)
    }

    fn profile_data(query: Handle, kind: u32, size: Pointer, target: Pointer) {
        require(kind == 1, INVALID_ARGUMENT)?;
        give::<u32>(size, target, &objects::get::<Query>(query).0.lock().unwrap())
    }
}
