//! Who may use the feed and the admin API.
