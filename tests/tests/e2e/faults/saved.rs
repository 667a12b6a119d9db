//! Starting from the saved routes.
