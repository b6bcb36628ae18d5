//! Abreast's C interface.
