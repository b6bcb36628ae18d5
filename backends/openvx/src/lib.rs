//! Abreast's back end for OpenVX and its neural network extension.
//!
//! # Design
//!
//! - A graph is first lowered to a plain list of layers, by rules that touch no driver. Drivers accept
//!   graphs that they compute wrongly, so those rules decide what is claimed; a trial verify only narrows it.
//! - Vendors give one name different signatures, so their calls are chosen by vendor id and never
//!   because a symbol is there.
//! - A tensor's dimensions are ONNX's reversed, over the same bytes.
//! - A graph is verified once, with tensors of its own at its edges, and runs many times on any buffers.
//! - Drivers share one context behind the scenes and promise little about threads, so one thread
//!   makes every call. Queues have threads of their own, so that a fence can still time out.

mod command;
mod context;
mod device;
mod dialect;
mod driver;
mod emulator;
mod graph;
mod lower;
mod memory;
mod native;
mod network;
mod nna;
mod sys;
mod thread;

pub use crate::driver::OpenVxBackend;
