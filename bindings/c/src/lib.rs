//! Abreast's C interface, which `include/abreast.h` declares.
//!
//! # Design
//!
//! - Every pointer has one of the types in `pointer`, which say who owns it. The build script writes the
//!   header, ownership included, from these signatures.
//! - A fallible function returns an `Outcome`, which only a guard against panics can make.
//! - Enumerations are integers, since C may pass any value.
#![allow(unsafe_code, reason = "exporting a symbol is unsafe, as is reading through C's pointers")]

mod config;
mod device;
mod error;
mod machine;
mod model;
mod pointer;
mod selector;
mod session;
mod state;
mod tensor;
