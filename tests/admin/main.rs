//! The admin port, the commands that use it, and the files in `deploy/`.

mod access;
mod browser;
mod commands;
mod dashboard;
mod deploy;
mod prometheus;
mod shop;
mod tap;
