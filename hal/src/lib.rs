//! The traits that an accelerator implements for Abreast.
