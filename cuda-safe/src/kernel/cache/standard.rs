//! The C and C++ headers that kernels include. nvcc takes them from the host's compiler, and NVRTC
//! has none. It does have most of their functions built in.

use super::CudaSource;
use super::entry::KeyBuilder;
use crate::error::CudaError;

macro_rules! file {
    ($name:literal) => {
        (concat!("cuda_safe/", $name), include_str!(concat!("standard/", $name)))
    };
}

/// Our texts, under names that no header of the user's hides.
const FILES: [(&str, &str); 10] = [
    file!("algorithm.h"),
    file!("cub.h"),
    file!("float.h"),
    file!("host.h"),
    file!("implicit.h"),
    file!("limits.h"),
    file!("math.h"),
    file!("stddef.h"),
    file!("stdint.h"),
    file!("stdlib.h"),
];

/// The names that stand for each of those.
const ALIASES: [(&str, &str); 9] = [
    ("algorithm.h", "algorithm"),
    ("cub.h", "cub/cub.cuh"),
    ("float.h", "float.h cfloat"),
    ("host.h", "iostream string vector cublas_v2.h cublasLt.h"),
    ("limits.h", "limits.h climits"),
    ("math.h", "math.h cmath"),
    (
        "stddef.h",
        "stddef.h cstddef stdbool.h stdarg.h cstdarg assert.h cassert time.h ctime initializer_list",
    ),
    ("stdint.h", "stdint.h cstdint inttypes.h cinttypes"),
    ("stdlib.h", "stdlib.h cstdlib stdio.h cstdio string.h cstring"),
];

/// The headers of `cuda/std`, and the names that each brings into `std`. A `*` stands for both the
/// name and its `_t`, and a `?` for both the name and its `_v`. A `using namespace` would make
/// `sqrt` ambiguous in a source that has `using namespace std`.
const FROM_CCCL: [(&str, &str); 7] = [
    ("array", "array get"),
    ("complex", "complex"),
    ("functional", "equal_to greater less minus multiplies plus"),
    ("limits", "numeric_limits"),
    ("tuple", "get make_tuple tie tuple tuple_element_t tuple_size_v"),
    (
        "type_traits",
        "add_const* add_pointer* alignment_of? bool_constant common_type* conditional* conjunction? \
         decay* disjunction? enable_if* false_type integral_constant is_arithmetic? is_array? \
         is_base_of? is_class? is_const? is_convertible? is_enum? is_floating_point? is_integral? \
         is_pointer? is_reference? is_same? is_signed? is_trivially_copyable? is_unsigned? is_void? \
         make_signed* make_unsigned* negation? remove_const* remove_cv* remove_extent* \
         remove_pointer* remove_reference* true_type underlying_type* void_t",
    ),
    (
        "utility",
        "declval exchange get index_sequence integer_sequence make_index_sequence \
         make_integer_sequence make_pair pair swap",
    ),
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    ALIASES.iter().flat_map(|(_, names)| names.split(' ')).chain(FROM_CCCL.map(|(name, _)| name))
}

/// The name and the text of each header, less those that the user has: NVRTC would prefer ours.
pub(super) fn headers(user_has: impl Fn(&str) -> bool) -> impl Iterator<Item = (String, String)> {
    let aliases = ALIASES.iter().flat_map(|(file, names)| {
        names.split(' ').map(move |name| (name, format!("#include <cuda_safe/{file}>\n")))
    });
    let from_cccl = FROM_CCCL.map(|(name, items)| {
        let using = String::from_iter(items.split(' ').map(|item| {
            let bare = item.trim_end_matches(['*', '?']);
            let other = item.replace('*', "_t").replace('?', "_v");
            format!("using ::cuda::std::{bare}; using ::cuda::std::{other};\n")
        }));
        (name, format!("#include <cuda/std/{name}>\nnamespace std {{\n{using}}}\n"))
    });
    let all = FILES.map(|(name, text)| (name, text.into())).into_iter().chain(aliases);
    all.chain(from_cccl).filter(move |(name, _)| !user_has(name)).map(|(n, text)| (n.into(), text))
}

/// Adds them to a key, since another release of this crate may have others.
pub(super) fn describe(key: &mut KeyBuilder) {
    key.add(String::from_iter(headers(|_| false).flat_map(|(name, text)| [name, text])));
}

/// Whether a source failed for want of what [`like_nvcc`] adds.
pub(super) fn relies_on_nvcc(error: &CudaError) -> bool {
    let is_ours = |name: &str| {
        let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        let declares =
            |line: &&str| ["#define ", "typedef ", "using "].iter().any(|s| line.starts_with(s));
        let lines = FILES.iter().flat_map(|(_, text)| text.lines()).filter(declares);
        name.len() > 2 && lines.flat_map(|line| line.split(|c| !is_in_word(c))).any(|w| w == name)
    };
    let log = error.log().unwrap_or_default();
    let starts = ["identifier \"", "\"std\" has no member \""].into_iter();
    let mut unknown = starts.flat_map(|start| log.split(start).skip(1));
    log.contains("-default-device")
        || unknown.any(|rest| rest.split('"').next().is_some_and(is_ours))
}

/// nvcc includes some C headers unasked, and takes functions and variables that aren't marked
/// `__device__`. A source that was written for NVRTC may define the same names in its own way, so
/// this is only for one that fails without it.
pub(super) fn like_nvcc(mut source: CudaSource) -> CudaSource {
    let options = ["--pre-include=cuda_safe/implicit.h", "--device-as-default-execution-space"];
    source.options.splice(..0, options.map(String::from));
    source
}
