//! Abreast's CPU back end.
