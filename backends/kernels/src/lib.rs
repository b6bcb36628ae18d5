//! Lowering, fusion, memory planning and kernel source for Abreast's GPU back ends.
