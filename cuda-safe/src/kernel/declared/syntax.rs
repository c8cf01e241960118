//! The macro that declares kernels.

/// Declares a kernel once, with `unsafe`, so that calling it is safe.
///
/// ```no_run
/// use cuda_safe::prelude::*;
///
/// kernel! {
///     /// `y = a * x`
///     // SAFETY: thread i < n reads x[i] and writes y[i].
///     pub unsafe fn scale(y: &mut [f32], x: &[f32], a: f32, n: u64)
///     where y.len() >= n, x.len() >= n;
///     launch Launch::elements(n)
/// }
///
/// # fn run(module: &Module, stream: &Stream, x: &DeviceBuffer<f32>) -> CudaResult<()> {
/// let scale = scale::load(module)?; // held against the kernel's real signature
/// let mut y = DeviceBuffer::alloc(stream, 1000)?;
/// scale.launch(stream, &mut y, x, 2.0, 1000)?; // refused if `x` is too short
/// # Ok(()) }
/// ```
///
/// It makes a struct of the kernel's name, which is cheap to clone and has these functions:
///
/// | Function | Does |
/// |---|---|
/// | `load(&module)` | Finds the kernel, and refuses one whose parameters differ from the declared ones |
/// | `launch(&stream, …)` | Queues a call, on a stream or in a capture |
/// | `task(…)` | Gives a call as a [`Task`](crate::Task), for a graph that is built by hand |
/// | `checked()` | Says [how much](crate::SignatureCheck) `load` could check |
/// | `name()` | The name that `load` looks for, which is also what to ask the compiler to instantiate |
/// | `function()` | The [`Function`](crate::Function), for its attributes and occupancy |
///
/// # Parameters
///
/// | Declared | In C++ | A call takes | In relations |
/// |---|---|---|---|
/// | `&[T]` | `T const*` | A [`SliceArg`](crate::SliceArg): `&buffer` or a view | `len()`, `is_aligned(bytes)` |
/// | `&mut [T]` | `T*` | A [`SliceArgMut`](crate::SliceArgMut): `&mut buffer` or a writable view | The same |
/// | `Option<&[T]>`, `Option<&mut [T]>` | The same, or null | An `Option` of those, such as `None::<View<T>>` | The same, and `is_some()`, `is_none()` |
/// | An integer | One of that width and sign | Itself | An [`Exact`](crate::Exact) |
/// | `f32`, `f64`, `bool` | `float`, `double`, `bool` | Itself | Itself |
/// | `&PointerTable<T>`, `&mut PointerTable<T>` | `T const* const*`, `T* const*` | Itself | `len()`, `min_len()` |
/// | Any other [`KernelArg`](crate::KernelArg) | A type of the same name | Itself | `number(\|it\| it.field)`, an `Exact` |
///
/// There can be 32. `f16`, `bf16`, `F8E4M3` and `F8E5M2` mean CUDA's types, a
/// [`TensorMap`](crate::TensorMap) means `CUtensorMap`, and any slice can be a `void` pointer. To
/// differ on purpose, state the C++ type, with no typedefs: `x: &[f32] as "float*"` for a kernel that
/// omits `const`, or `x: &[f32] as "float4 const*"`.
///
/// # The other parts
///
/// ```
/// use cuda_safe::prelude::*;
///
/// kernel! {
///     // SAFETY: each block takes whole rows, which it reads from x in 16-byte pieces. It reads
///     // bias[row] unless that is null, and writes sums[row].
///     unsafe fn row_sums<T>(sums: &mut [f32], x: &[T], bias: Option<&[T]>, rows: u32, cols: u32)
///     = "ops::row_sums<{T}, 256>"
///     with(most_blocks: u32)
///     where sums.len() >= rows, x.len() >= rows * cols, bias.is_none() || bias.len() >= rows,
///         x.is_aligned(16), (cols * size_of::<T>()).is_multiple_of(16), most_blocks > 0;
///     launch Launch::new(rows.min(most_blocks), 256).shared_memory((cols * 4).get())
/// }
/// assert_eq!(row_sums::<f32>::name(), "ops::row_sums<float, 256>");
/// ```
///
/// - **`<T>`** makes one declaration serve each element type. It may have one bound besides `Pod`.
/// - **`= "name"`** is the kernel's name, if that isn't the function's with its types as template
///   arguments. `{T}` is the type's C++ name within angle brackets, and its Rust name before them, as
///   in `"add_{T}"` for `add_f32`.
/// - **`with(…)`** has further arguments, for the relations and the geometry alone.
/// - **`where`** has the relations. A call that breaks one is an error that names the kernel, the
///   relation and the values, and queues nothing. Their arithmetic [can't overflow](crate::Exact).
///   They need no casts, since integers of any types mix. Write a literal on the right of `*` or `+`
///   where a method follows, as in `(n * 2).div_ceil(256)`.
/// - **`launch`** is the geometry, with any options. A grid with no blocks queues nothing.
///
/// Several declarations can follow each other, with a `;` after each geometry. A crate that has
/// `#![forbid(unsafe_code)]` can call kernels, but not declare them. A `#[cfg]` goes on the whole
/// call of the macro.
///
/// # Safety
///
/// You vouch for every call that the types and the relations admit, whatever the buffers contain, and
/// for every module that is given to `load`. In each, the kernel keeps the contract of
/// [`Stream::launch`](crate::Stream::launch): it stays within the slices, and writes only those that
/// are `&mut`. So a gather clamps its indices, and a signed length needs a relation such as `n >= 0`.
///
/// You can rely on this: what a call writes shares no address with its other arguments. The borrow
/// checker sees to that for slices, and each call checks it for tables and tensor maps. It also
/// refuses two mappings of the same memory.
#[macro_export]
macro_rules! kernel {
    () => {};
    (
        $(#[$attribute:meta])*
        $vis:vis unsafe fn $name:ident $(<$($generic:ident $(: $bound:path)?),+ $(,)?>)?
        ($($parameters:tt)*)
        $(= $pattern:literal)?
        $(with($($extra:ident: $extra_type:ty),+ $(,)?))?
        $(where $($relation:expr),+ $(,)?)?;
        launch $shape:expr $(; $($others:tt)*)?
    ) => {
        $crate::__kernel! {
            {
                [$(#[$attribute])*] [$vis] $name [$($($generic [$($bound)?])+)?] [$($pattern)?]
                [$($($extra: $extra_type),+)?] [$($($relation),+)?] $shape
            }
            [] $($parameters)*
        }
        $($crate::kernel! { $($others)* })?
    };
    ($($other:tt)*) => {
        ::core::compile_error!(
            "expected `unsafe fn NAME(PARAMETERS) where RELATIONS; launch GEOMETRY`, and a `;` before \
             each further declaration"
        );
    };
}

/// Takes the parameters one by one, and then writes the struct. Each becomes its name, its text, its
/// stated C++ type, the type that a call takes, its description, and how it becomes an argument.
#[doc(hidden)]
#[macro_export]
macro_rules! __kernel {
    ($head:tt $done:tt $name:ident: &[$elem:ty] $(as $cpp:literal)? $(, $($rest:tt)*)?) => {
        $crate::__kernel!(
            @slice $head $done $name ["&[", ::core::stringify!($elem), "]"] [$($cpp)?]
            $elem, false, read, impl $crate::SliceArg<$elem>,
            $($($rest)*)?
        );
    };
    ($head:tt $done:tt $name:ident: &mut [$elem:ty] $(as $cpp:literal)? $(, $($rest:tt)*)?) => {
        $crate::__kernel!(
            @slice $head $done $name ["&mut [", ::core::stringify!($elem), "]"] [$($cpp)?]
            $elem, true, write, impl $crate::SliceArgMut<$elem>,
            $($($rest)*)?
        );
    };
    ($head:tt $done:tt $name:ident: Option<&[$elem:ty]> $(as $cpp:literal)? $(, $($rest:tt)*)?) => {
        $crate::__kernel!(
            @slice $head $done $name ["Option<&[", ::core::stringify!($elem), "]>"] [$($cpp)?]
            $elem, false, read_if_given, ::core::option::Option<impl $crate::SliceArg<$elem>>,
            $($($rest)*)?
        );
    };
    ($head:tt $done:tt $name:ident: Option<&mut [$elem:ty]> $(as $cpp:literal)? $(, $($rest:tt)*)?) => {
        $crate::__kernel!(
            @slice $head $done $name ["Option<&mut [", ::core::stringify!($elem), "]>"] [$($cpp)?]
            $elem, true, write_if_given, ::core::option::Option<impl $crate::SliceArgMut<$elem>>,
            $($($rest)*)?
        );
    };
    ($head:tt $done:tt $name:ident: * $($rest:tt)*) => { $crate::__kernel!(@pointer $name); };
    ($head:tt $done:tt $name:ident: &$(mut)? DeviceBuffer $($rest:tt)*) => {
        $crate::__kernel!(@pointer $name);
    };
    (@pointer $name:ident) => {
        ::core::compile_error!(::core::concat!(
            "declare `", ::core::stringify!($name), "` as `&[T]` or `&mut [T]`: a call then takes any \
            buffer or view for it"
        ));
    };
    ($head:tt [$($done:tt)*] $name:ident: $type:ty $(as $cpp:literal)? $(, $($rest:tt)*)?) => {
        $crate::__kernel!($head [$($done)* {
            $name [::core::stringify!($type)] [$($cpp)?] [$type]
            [$crate::__private::Describe::<$type>(::core::marker::PhantomData).parameter()] []
        }] $($($rest)*)?);
    };
    (
        @slice $head:tt [$($done:tt)*] $name:ident $text:tt $cpp:tt $elem:ty, $writes:literal,
        $view:ident, $taken:ty, $($rest:tt)*
    ) => {
        $crate::__kernel!($head [$($done)* {
            $name $text $cpp [$taken] [$crate::__private::Parameter::pointer::<$elem>($writes, 1)]
            [$view]
        }] $($rest)*);
    };
    (
        {
            [$($attribute:tt)*] [$vis:vis] $kernel:ident [$($generic:ident [$($bound:path)?])*]
            [$($pattern:literal)?] [$($extra:ident: $extra_type:ty),*] [$($relation:expr),*]
            $shape:expr
        }
        [$({
            $name:ident [$($text:tt)*] [$($cpp:literal)?] [$taken:ty] [$parameter:expr] [$($view:ident)?]
        })*]
    ) => {
        $($attribute)*
        #[derive(Clone, Debug)]
        #[allow(non_camel_case_types)]
        $vis struct $kernel<$($generic),*> {
            declared: $crate::__private::Declared,
            types: ::core::marker::PhantomData<fn($($generic),*)>,
        }

        // `unsafe_code` is named so that a crate which forbids it can't declare a kernel.
        #[allow(unsafe_code, unused, clippy::too_many_arguments, clippy::len_zero)]
        impl<$($generic: $crate::__private::Pod $(+ $bound)?),*> $kernel<$($generic),*> {
            /// Finds the kernel, and refuses one whose parameters differ from the declared ones.
            pub fn load(module: &$crate::Module) -> $crate::CudaResult<Self> {
                use $crate::__private::Unknown as _;
                let parameters = [$($parameter.declared(
                    ::core::concat!(::core::stringify!($name), ": ", $($text)*),
                    ::core::option::Option::None$(.or(::core::option::Option::Some($cpp)))?,
                )),*];
                let declared = $crate::__private::Declared::load(module, Self::names(), &parameters)?;
                ::core::result::Result::Ok(Self { declared, types: ::core::marker::PhantomData })
            }

            /// The name that [`load`](Self::load) looks for.
            pub fn name() -> ::std::string::String {
                let [usual, _] = Self::names();
                usual
            }

            /// How much of the declaration [`load`](Self::load) could check.
            pub fn checked(&self) -> $crate::SignatureCheck {
                self.declared.checked
            }

            /// The kernel, for its attributes and its occupancy.
            pub fn function(&self) -> &$crate::Function {
                &self.declared.function
            }

            /// Queues a call behind the work that its arguments need. It is refused if a relation
            /// doesn't hold, or the geometry is beyond the kernel's limits.
            #[inline]
            pub fn launch(
                &self, stream: &$crate::Stream, $($name: $taken,)* $($extra: $extra_type,)*
            ) -> $crate::CudaResult<()> {
                self.call(stream, $($name,)* $($extra,)*)
            }

            /// A call for a graph's node. It is refused if a relation doesn't hold.
            pub fn task(
                &self, $($name: $taken,)* $($extra: $extra_type,)*
            ) -> $crate::CudaResult<$crate::Task> {
                self.call($crate::__private::AsTask, $($name,)* $($extra,)*)
            }

            fn names() -> [::std::string::String; 2] {
                $crate::__private::instance_name(
                    ::core::stringify!($kernel),
                    ::core::option::Option::None$(.or(::core::option::Option::Some($pattern)))?,
                    &[$((::core::stringify!($generic), ::core::any::type_name::<$generic>())),*],
                )
            }

            #[inline]
            fn call<__Target: $crate::__private::Target>(
                &self, target: __Target, $(mut $name: $taken,)* $($extra: $extra_type,)*
            ) -> $crate::CudaResult<__Target::Output> {
                use $crate::__private::Opaque as _;
                $($(let $name = $crate::__private::$view(&mut $name);)?)*
                let values = || ::std::vec![
                    $((::core::stringify!($name), $crate::__private::Measure(&$name).describe()),)*
                    $((::core::stringify!($extra), $crate::__private::Measure(&$extra).describe()),)*
                ];
                let launch = {
                    $(let $name = $crate::__private::Measure(&$name).measure();)*
                    $(let $extra = $crate::__private::Measure(&$extra).measure();)*
                    $(self.declared.require((::core::stringify!($relation), &values), || $relation)?;)*
                    self.declared.shape((::core::stringify!($shape), &values), || $shape)?
                };
                // SAFETY: the declaration vouches for every call that its relations admit.
                unsafe { target.take(&self.declared.function, launch, ($($name,)*)) }
            }
        }
    };
}
