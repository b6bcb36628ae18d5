//! The library and the command line, as their users meet them. Nothing here needs a driver.

mod command_line;
mod export;
mod files;
mod placement;
mod session;
mod support;
