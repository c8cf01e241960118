//! Turns bindgen's declarations into an optional library's table, and holds the process's one.

/// The module that uses it has the constant `LIBRARY`, and the functions `open` and `version`.
macro_rules! library_table {
    (unsafe extern "C" {$(
        pub fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;
    )*}) => {
        /// The library's functions. Each is a field, and a method of the same name.
        #[derive(Clone, Debug)]
        #[allow(non_snake_case, missing_docs)]
        #[non_exhaustive]
        pub struct Table {$(
            pub $name: unsafe extern "C" fn($($type),*) $(-> $result)?,
        )*}

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Table {
            /// Makes a table of the addresses that `find` gives, or names a function that it lacks.
            ///
            /// # Safety
            ///
            /// Each address is of a function with the signature that the library gives that name,
            /// and stays valid for good.
            pub unsafe fn resolve(
                find: impl Fn(&str) -> Option<std::ptr::NonNull<std::ffi::c_void>>,
            ) -> Result<Self, String> {
                Ok(Self {$(
                    // SAFETY: the caller vouches for the signature.
                    $name: unsafe {
                        std::mem::transmute::<
                            std::ptr::NonNull<std::ffi::c_void>,
                            unsafe extern "C" fn($($type),*) $(-> $result)?,
                        >(find(stringify!($name)).ok_or(concat!("it has no ", stringify!($name)))?)
                    },
                )*})
            }

            $(
                /// # Safety
                ///
                /// The contract is the C function's.
                #[inline]
                pub unsafe fn $name(&self, $($argument: $type),*) $(-> $result)? {
                    // SAFETY: the caller keeps the C function's contract.
                    unsafe { (self.$name)($($argument),*) }
                }
            )*
        }

        pub(super) static KEPT: super::kept::Kept<Table> = super::kept::Kept::new(LIBRARY, open);

        /// The process's table. The first call that works [loads](crate::Library) the library.
        pub fn table() -> Result<&'static Table, crate::LibraryLoadError> {
            KEPT.load(None).map(|(table, _)| table)
        }

        /// The table of a copy that [supports](crate::Library::load_for) a compute capability,
        /// such as `[7, 0]`.
        pub fn table_for(capability: [u32; 2]) -> Result<&'static Table, crate::LibraryLoadError> {
            KEPT.load(Some(capability)).map(|(table, _)| table)
        }

        /// Searches for the library without making it the process's. Most callers want [`table`].
        pub fn load() -> Result<Table, crate::LibraryLoadError> {
            super::open::first(super::needs::Needs::new(LIBRARY, None), open).map(|(table, _)| table)
        }

        /// Makes `table` the process's. Returns `false`, and changes nothing, if it has one.
        ///
        /// # Safety
        ///
        /// Safe wrappers trust the table: its functions must keep the library's contracts.
        #[must_use]
        pub unsafe fn install(table: Table) -> bool {
            let (path, version) = (std::path::PathBuf::new(), version(&table));
            KEPT.install((table, crate::LibraryInfo { library: LIBRARY, path, version, cuda: 0 }))
        }
    };
}

pub(super) use library_table;
