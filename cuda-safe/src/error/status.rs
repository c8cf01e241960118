//! Rust's names for the status codes of the driver and the libraries.

/// Defines an enum for a C status type. It converts both ways, and keeps unknown values.
macro_rules! status_enum {
    ($(#[$meta:meta])* $name:ident: $raw:ident {
        $($(#[$doc:meta])* $variant:ident = $constant:ident,)*
    }) => {
        #[doc = concat!("The C type `", stringify!($raw), "`.")]
        /// It converts both ways with `From`, and displays as its C name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $(#[$meta])*
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("`", stringify!($constant), "`.")] $(#[$doc])* $variant,)*
            /// A status that is newer than this crate. A later release may give it a name, so
            /// compare by number, after converting it back with `From`.
            #[non_exhaustive]
            Unrecognized {
                /// The status as it came.
                raw: u32,
            },
        }

        impl From<$raw> for $name {
            fn from(status: $raw) -> Self {
                match status {
                    $($raw::$constant => Self::$variant,)*
                    $raw(raw) => Self::Unrecognized { raw },
                }
            }
        }

        impl From<$name> for $raw {
            fn from(status: $name) -> Self {
                match status {
                    $($name::$variant => Self::$constant,)*
                    $name::Unrecognized { raw } => Self(raw),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self {
                    $(Self::$variant => f.write_str(stringify!($constant)),)*
                    Self::Unrecognized { raw } => {
                        write!(f, "unrecognized {} {raw}", stringify!($raw))
                    }
                }
            }
        }
    };
}

pub(crate) use status_enum;
