//! Host memory for buffers, arenas and packed weights.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use abreast_hal::backend::RawBuffer;
use abreast_hal::{Buffer, Error, Result};
use memmap2::{MmapMut, MmapRaw};

pub const CACHE_LINE: usize = 64;
/// From this size on, memory is mapped so that it can lie in huge pages. They spare the TLB when
/// weights stream past, and make first touching the memory several times faster.
const HUGE_PAGE: usize = 2 << 20;

/// A pointer that may cross threads.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Address(pub *mut u8);

impl Address {
    pub fn at(self, offset: usize) -> *mut u8 {
        self.0.wrapping_add(offset)
    }
}

// SAFETY: an address is only a number; whoever reads or writes through it answers for that.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

/// Counts the bytes that a device holds.
#[derive(Clone, Default)]
pub struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

#[expect(dead_code, reason = "the memory is only held here, and is reached through its address")]
enum Owner {
    Heap(Vec<u8>),
    Mapped(MmapRaw),
    Application,
}

/// Zeroed memory that starts on a cache line, or the application's own.
pub struct Pages {
    start: Address,
    bytes: usize,
    meter: Meter,
    _owner: Owner,
}

impl Pages {
    pub fn new(bytes: usize, meter: &Meter) -> Result<Self> {
        Self::allocate(bytes, meter, false)
    }

    /// For memory of which only scattered parts may ever be written. It lies in small pages.
    pub fn sparse(bytes: usize, meter: &Meter) -> Result<Self> {
        Self::allocate(bytes, meter, true)
    }

    #[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "only Linux takes the advice"))]
    fn allocate(bytes: usize, meter: &Meter, is_sparse: bool) -> Result<Self> {
        let exhausted = || Error::OutOfMemory { requested: bytes };
        let (base, alignment, owner) = if bytes < HUGE_PAGE {
            let mut heap = bytemuck::try_zeroed_vec::<u8>(bytes + CACHE_LINE).map_err(|()| exhausted())?;
            (heap.as_mut_ptr(), CACHE_LINE, Owner::Heap(heap))
        } else {
            let map = MmapMut::map_anon(bytes.checked_add(HUGE_PAGE).ok_or_else(exhausted)?);
            let map = MmapRaw::from(map.map_err(|_| exhausted())?);
            #[cfg(target_os = "linux")]
            {
                let advice = if is_sparse { memmap2::Advice::NoHugePage } else { memmap2::Advice::HugePage };
                // It is only advice, and pages of either size work.
                let _ = map.advise_range(advice, map.as_ptr().align_offset(HUGE_PAGE), bytes);
            }
            (map.as_mut_ptr(), HUGE_PAGE, Owner::Mapped(map))
        };
        let start = Address(base.map_addr(|address| address.next_multiple_of(alignment)));
        meter.0.fetch_add(bytes, Relaxed);
        Ok(Self { start, bytes, meter: meter.clone(), _owner: owner })
    }

    /// # Safety
    /// The memory is valid for reads and writes for as long as the result lives.
    pub unsafe fn imported(memory: NonNull<[u8]>) -> Self {
        let (start, bytes) = (Address(memory.cast().as_ptr()), memory.len());
        // It is not among the bytes that the device holds.
        Self { start, bytes, meter: Meter(Arc::new(bytes.into())), _owner: Owner::Application }
    }

    pub fn len(&self) -> usize {
        self.bytes
    }

    pub fn at(&self, offset: usize) -> Address {
        Address(self.start.0.wrapping_add(offset))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.meter.0.fetch_sub(self.bytes, Relaxed);
    }
}

impl RawBuffer for Pages {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        // SAFETY: `hal` has checked the range, and keeps everyone else away meanwhile.
        unsafe { self.at(offset).0.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        Ok(())
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        // SAFETY: `hal` has checked the range, and keeps writers away meanwhile.
        unsafe { self.at(offset).0.copy_to_nonoverlapping(data.as_mut_ptr(), data.len()) };
        Ok(())
    }

    fn map(&self, offset: usize, len: usize, visit: &mut dyn FnMut(&[u8])) -> Result<()> {
        // SAFETY: as for `read`.
        visit(unsafe { slice::from_raw_parts(self.at(offset).0, len) });
        Ok(())
    }

    fn map_mut(&self, offset: usize, len: usize, visit: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        // SAFETY: as for `write`.
        visit(unsafe { slice::from_raw_parts_mut(self.at(offset).0, len) });
        Ok(())
    }

    fn allows_concurrent_copies(&self) -> bool {
        true
    }

    fn host_address(&self, offset: usize) -> Option<NonNull<u8>> {
        NonNull::new(self.at(offset).0)
    }
}

pub fn address_of(buffer: &Buffer) -> Result<Address> {
    Ok(buffer.raw::<Pages>()?.at(buffer.offset()))
}
