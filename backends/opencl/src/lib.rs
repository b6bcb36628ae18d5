//! Abreast's OpenCL back end.
