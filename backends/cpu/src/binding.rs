//! Keeping a thread on some cores. Where the system has no such call, threads run anywhere.

use crate::topology::Core;

/// Some cores to bind threads to. An empty set binds nothing.
#[derive(Clone, Default)]
pub struct Binding(Option<system::Mask>);

/// Gives its thread back the cores that it had, when dropped.
pub struct Visit(Option<system::Mask>);

impl Binding {
    pub fn to(cores: &[Core]) -> Self {
        Self(system::Mask::of(cores))
    }

    /// Binds the calling thread for good. If the system refuses, the thread only runs elsewhere.
    pub fn settle(&self) {
        self.0.iter().for_each(system::Mask::apply);
    }

    /// Binds a thread that is the application's, for a while.
    pub fn visit(&self) -> Visit {
        let Some(wanted) = &self.0 else { return Visit(None) };
        Visit(system::Mask::current().filter(|had| had != wanted).inspect(|_| wanted.apply()))
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.iter().for_each(system::Mask::apply);
    }
}

/// The cores that the calling thread may use, or none if the system doesn't say.
pub fn allowed_cores() -> Vec<Core> {
    system::Mask::current().map(|mask| mask.cores()).unwrap_or_default()
}

#[cfg(any(target_os = "linux", target_os = "android"))]
#[allow(unsafe_code)]
mod system {
    use super::Core;

    const WORD_BITS: usize = usize::BITS as usize;
    /// As many as Linux can be built for.
    const MAX_CORES: usize = 8192;

    /// One bit for each core, as the system calls take it.
    #[derive(Clone, PartialEq, Eq)]
    pub struct Mask([usize; MAX_CORES / WORD_BITS]);

    impl Mask {
        pub fn of(cores: &[Core]) -> Option<Self> {
            let mut mask = Self([0; _]);
            for core in cores {
                *mask.0.get_mut(core / WORD_BITS)? |= 1 << (core % WORD_BITS);
            }
            (!cores.is_empty()).then_some(mask)
        }

        pub fn current() -> Option<Self> {
            let mut mask = Self([0; _]);
            // SAFETY: the call is told the mask's size.
            let status = unsafe { libc::sched_getaffinity(0, size_of::<Self>(), mask.0.as_mut_ptr().cast()) };
            (status == 0).then_some(mask)
        }

        pub fn apply(&self) {
            // SAFETY: the call is told the mask's size.
            unsafe { libc::sched_setaffinity(0, size_of::<Self>(), self.0.as_ptr().cast()) };
        }

        pub fn cores(&self) -> Vec<Core> {
            (0..MAX_CORES).filter(|core| self.0[core / WORD_BITS] >> (core % WORD_BITS) & 1 == 1).collect()
        }
    }
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
mod system {
    use super::Core;

    #[derive(Clone, PartialEq, Eq)]
    pub enum Mask {}

    impl Mask {
        pub fn of(_: &[Core]) -> Option<Self> {
            None
        }

        pub fn current() -> Option<Self> {
            None
        }

        pub fn apply(&self) {}

        pub fn cores(&self) -> Vec<Core> {
            Vec::new()
        }
    }
}
