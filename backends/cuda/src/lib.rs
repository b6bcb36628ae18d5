//! Abreast's CUDA back end.
