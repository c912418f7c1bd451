//! `harebell serve`, used as a program and as a person would use it: over HTTP, and in a browser.

#![cfg(unix)]

mod access;
mod api;
mod cluster;
mod contract;
mod limits;
mod openapi;
mod operator;
mod outages;
mod page;
mod process;
mod reply;
mod rig;
