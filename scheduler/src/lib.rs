//! Partitions a graph across accelerators and runs it.
