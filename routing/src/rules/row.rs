//! The rows of the key table, and the macro that generates types from them.

use super::values::BadValue;

/// One key of the table. `R` is the rules that the key is part of.
pub(super) struct Row<R> {
    /// The key's name as the manual spells it. Reading ignores case.
    pub(super) name: &'static str,
    pub(super) affects: Affects,
    /// Reads a value, which is trimmed and not empty, into the rules.
    pub(super) read: fn(&mut R, &str) -> Result<(), BadValue>,
    /// Returns the value to save in `routes.json`, or `None` to save no key.
    pub(super) write: fn(&R) -> Option<String>,
}

/// What a change of a key affects.
#[derive(Clone, Copy, PartialEq)]
pub enum Affects {
    /// The key affects how the app's versions share its traffic. `serin set` checks that nobody
    /// else has changed these keys of a version since it read them.
    Split,
    /// The key affects one version in some other way.
    Version,
    /// The key affects the whole app, and perhaps other apps. A change to it waits until all apps'
    /// keys are read.
    App,
}

/// Makes a struct with one field for each key, and an enum of the keys.
///
/// A field therefore cannot exist without a name, a default, and a way to read and to save it.
macro_rules! key_table {
    (
        $(#[$rules_meta:meta])*
        struct $rules:ident { $($(#[$other_doc:meta])* $other:ident: $other_type:ty,)* }

        $(#[$keys_meta:meta])*
        enum $keys:ident {
            $($(#[$help:meta])+ $key:ident => $field:ident: $type:ty = $default:expr, $row:expr;)+
        }
    ) => {
        $(#[$rules_meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $rules {
            $($(#[$help])+ pub $field: $type,)+
            $($(#[$other_doc])* pub $other: $other_type,)*
        }

        impl Default for $rules {
            fn default() -> Self {
                Self { $($field: $default,)+ $($other: Default::default(),)* }
            }
        }

        $(#[$keys_meta])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum $keys {
            $($(#[$help])+ $key,)+
        }

        impl $keys {
            pub const ALL: &[Self] = &[$(Self::$key),+];

            pub(super) fn row(self) -> Row<$rules> {
                match self {
                    $(Self::$key => $row,)+
                }
            }

            pub fn name(self) -> &'static str {
                self.row().name
            }

            /// Finds the key with this name, ignoring case and surrounding spaces.
            pub(crate) fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|key| key.name().eq_ignore_ascii_case(name.trim()))
            }

            pub fn affects(self) -> Affects {
                self.row().affects
            }
        }
    };
}

pub(super) use key_table;
