//! Checks any Abreast accelerator against the reference.
