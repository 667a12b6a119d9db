//! Names the files that hold a client's credentials.

use crate::tls::{self, PathSetting};

pub(crate) struct CredentialFiles {
    pub(crate) token: PathSetting,
    pub(crate) tls: tls::Files,
}
