//! The pointers that cross to C, by who owns them. Each is null, or valid as the header asks.

use std::ffi::{CStr, CString, c_char, c_void};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::path::Path;
use std::ptr::NonNull;

use crate::error::{AbreastError, Outcome, Result, guard};

fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| AbreastError::invalid(format!("{name} is NULL")))
}

/// The caller's handle, to read.
#[repr(transparent)]
pub struct Keep<'a, T>(pub Option<&'a T>);

impl<'a, T> Keep<'a, T> {
    pub fn get(&self, name: &str) -> Result<&'a T> {
        required(self.0, name)
    }
}

/// The caller's handle, to change.
#[repr(transparent)]
pub struct Change<'a, T>(Option<&'a mut T>);

impl<'a, T> Change<'a, T> {
    pub fn get(self, name: &str) -> Result<&'a mut T> {
        required(self.0, name)
    }

    pub fn with(self, name: &str, change: impl FnOnce(&mut T) -> Result<()>) -> Outcome {
        guard(|| change(required(self.0, name)?))
    }
}

/// A handle that the caller gives up.
#[repr(transparent)]
pub struct Take<T>(Option<Box<T>>);

impl<T> Take<T> {
    pub fn delete(self) {
        let _unreportable = guard(|| {
            drop(self.0);
            Ok(())
        });
    }
}

/// Where a result goes.
#[repr(transparent)]
pub struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<T: Default> Out<'_, T> {
    /// Writes what `make` returns, or zero if it fails.
    pub fn fill(self, name: &str, make: impl FnOnce() -> Result<T>) -> Outcome {
        guard(|| {
            let place = required(self.0, name)?.write(T::default());
            *place = make()?;
            Ok(())
        })
    }
}

/// Where a new handle goes.
#[repr(transparent)]
pub struct Give<'a, T>(Out<'a, Option<Box<T>>>);

impl<T> Give<'_, T> {
    pub fn fill(self, name: &str, make: impl FnOnce() -> Result<T>) -> Outcome {
        self.fill_if_any(name, || make().map(Some))
    }

    pub fn fill_if_any(self, name: &str, make: impl FnOnce() -> Result<Option<T>>) -> Outcome {
        self.0.fill(name, || Ok(make()?.map(Box::new)))
    }
}

/// Where a pointer into a handle goes.
pub type Lend<'a, T> = Out<'a, Lent<T>>;

/// A pointer to what a handle owns.
#[repr(transparent)]
pub struct Lent<T>(Option<NonNull<T>>);

impl<T> Lent<T> {
    pub fn to(target: &T) -> Self {
        Self(Some(target.into()))
    }

    pub fn items(items: &[T]) -> Self {
        Self(Some(NonNull::from(items).cast()))
    }

    pub fn cast<U>(self) -> Lent<U> {
        Lent(self.0.map(NonNull::cast))
    }
}

impl Lent<c_char> {
    pub fn text(text: &CStr) -> Self {
        Lent::items(text.to_bytes_with_nul()).cast()
    }
}

impl<T> Default for Lent<T> {
    fn default() -> Self {
        Self(None)
    }
}

/// Text that C can hold.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// The strings that a handle lends.
#[derive(Default)]
pub struct Strings(Vec<CString>);

impl Strings {
    pub fn lend(&mut self, text: &str) -> Lent<c_char> {
        Lent::text(self.0.push_mut(c_string(text)))
    }
}

/// The first of the caller's items.
#[repr(transparent)]
pub struct Array<'a, T>(Option<NonNull<T>>, PhantomData<&'a [T]>);

impl<'a, T> Array<'a, T> {
    /// # Safety
    ///
    /// `count` must be the parameter that the header names as this one's length.
    pub unsafe fn get(&self, name: &str, count: usize) -> Result<&'a [T]> {
        if count == 0 {
            return Ok(&[]);
        }
        let first = required(self.0, name)?;
        if count > isize::MAX as usize / size_of::<T>() {
            return Err(AbreastError::invalid(format!("{name} can't have {count} items")));
        }
        // SAFETY: the header asks for `count` items that stay as they are during the call.
        Ok(unsafe { std::slice::from_raw_parts(first.as_ptr(), count) })
    }
}

impl<'a> Array<'a, c_void> {
    pub fn bytes(&self) -> Array<'a, u8> {
        Array(self.0.map(NonNull::cast), PhantomData)
    }
}

/// The caller's string.
#[repr(transparent)]
pub struct Text<'a>(Array<'a, c_char>);

impl<'a> Text<'a> {
    fn terminated(&self, name: &str) -> Result<&'a CStr> {
        let first = required(self.0.0, name)?;
        // SAFETY: the header asks for a C string that stays as it is during the call.
        Ok(unsafe { CStr::from_ptr(first.as_ptr()) })
    }

    pub fn get(&self, name: &str) -> Result<&'a str> {
        self.terminated(name)?.to_str().map_err(|_| AbreastError::invalid(format!("{name} is not UTF-8")))
    }

    #[cfg(unix)]
    pub fn path(&self, name: &str) -> Result<&'a Path> {
        use std::os::unix::ffi::OsStrExt;
        Ok(Path::new(std::ffi::OsStr::from_bytes(self.terminated(name)?.to_bytes())))
    }

    #[cfg(not(unix))]
    pub fn path(&self, name: &str) -> Result<&'a Path> {
        self.get(name).map(Path::new)
    }
}

/// The caller's memory, which outlives the handle that holds it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Hold(Option<NonNull<u8>>);

// SAFETY: it is only an address. The header says from which threads it is read.
unsafe impl Send for Hold {}
// SAFETY: as for `Send`.
unsafe impl Sync for Hold {}

impl Hold {
    pub fn bytes<'a>(self) -> Array<'a, u8> {
        Array(self.0, PhantomData)
    }
}
