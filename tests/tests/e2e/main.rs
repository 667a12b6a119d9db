//! End-to-end tests. They share one binary, since linking is slow.

#![allow(clippy::unwrap_used, clippy::panic)]

mod agent_config;
mod auto_join;
mod bad_values;
mod built_in;
mod catalog;
mod changes;
mod commands;
mod conformance;
mod consul_access;
mod demo;
mod envoy_settings;
mod faults;
mod feed;
mod file;
mod forwarding_headers;
mod gossip;
mod groups;
mod harness;
mod hostile_guests;
mod hosts;
mod init_nginx;
mod instances;
mod large_map;
mod listeners;
mod nginx;
mod operator;
mod requests;
mod rollouts;
mod shipping;
mod slow_peers;
mod unreadable_map;
mod unusual_messages;
mod verdict;
mod weights;
