//! Live objects. Using one that is gone, or destroying one that others were made from, aborts.

use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::{Pointer, Status};

pub type Handle = usize;

pub const DRIVER: Handle = 0x1000;
pub const DEVICE: Handle = 0x2000;

struct Entry {
    object: Arc<dyn Any + Send + Sync>,
    parent: Handle,
}

static OBJECTS: Mutex<BTreeMap<Handle, Entry>> = Mutex::new(BTreeMap::new());

/// Writes the new object's handle to `target`.
pub fn create<T: Any + Send + Sync>(parent: Handle, object: T, target: Pointer) -> Status {
    static NEXT: AtomicUsize = AtomicUsize::new(0x10000);
    let handle = NEXT.fetch_add(16, Ordering::Relaxed);
    let mut objects = OBJECTS.lock().unwrap();
    assert!(parent == DRIVER || objects.contains_key(&parent), "a {} is made from a dead object", type_name::<T>());
    objects.insert(handle, Entry { object: Arc::new(object), parent });
    target.set(0, handle);
    Ok(())
}

pub fn get<T: Any + Send + Sync>(handle: Handle) -> Arc<T> {
    let object = OBJECTS.lock().unwrap().get(&handle).and_then(|entry| entry.object.clone().downcast().ok());
    object.unwrap_or_else(|| panic!("{handle:#x} is no live {}", type_name::<T>()))
}

pub fn parent(handle: Handle) -> Handle {
    OBJECTS.lock().unwrap()[&handle].parent
}

pub fn children<T: Any + Send + Sync>(parent: Handle) -> Vec<Arc<T>> {
    let objects = OBJECTS.lock().unwrap();
    let of_parent = objects.values().filter(|entry| entry.parent == parent);
    of_parent.filter_map(|entry| entry.object.clone().downcast().ok()).collect()
}

pub fn destroy<T: Any + Send + Sync>(handle: Handle) -> Status {
    let _last_reference = get::<T>(handle);
    let mut objects = OBJECTS.lock().unwrap();
    assert!(objects.values().all(|entry| entry.parent != handle), "a {} goes before its objects", type_name::<T>());
    objects.remove(&handle);
    Ok(())
}
