//! The configuration, the engine and the command line, through the binary.

mod chains;
mod command_line;
mod configuration;
mod dedupe;
mod delivery;
mod documents;
mod enrich;
mod logs;
mod metrics;
mod order;
mod outages;
mod process;
mod reload;
mod shaping;
mod support;
mod test_blocks;
