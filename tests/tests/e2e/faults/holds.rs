//! Changes that would leave an app with nothing.
