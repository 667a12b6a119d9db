//! Many apps on few connections.
