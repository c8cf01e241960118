//! The bindings against NVIDIA's headers.

use std::collections::BTreeSet;

use cuda_sys::Driver;

use crate::bindings::Bindings;
use crate::claims::{self, Claim};
use crate::release::Release;
use crate::support::outcome::Outcome;

/// `CUdevResource` has the same size in every release, but CUDA 13 made fields of its spare bytes,
/// one of them a pointer. We declare that form, so it must differ from CUDA 12's in just these ways.
const DIVIDED_IN_13: [&str; 5] = [
    "CUdevResource: ours has alignment 8, unlike CUDA 12.9",
    "CUdevResource.sm: ours has size 20, unlike CUDA 12.9",
    "CUdevResource._oversize: ours has size 40, unlike CUDA 12.9",
    "CUdevResource._oversize: ours has type unsigned char[40], unlike CUDA 12.9",
    "CUdevSmResource: ours has size 20, unlike CUDA 12.9",
];

/// Every way in which `bindings` differ from the headers, a line each.
pub fn differences(bindings: &Bindings) -> Outcome<Vec<String>> {
    let claims = claims::of(bindings);
    let functions: Vec<_> = bindings.functions.keys().map(String::as_str).collect();
    let probe = |claim: &Claim| format!("typedef __typeof__({}) probe;", claim.subject);
    let probes: Vec<_> = claims.iter().map(probe).collect();
    let (mut found, mut differences) = (BTreeSet::new(), Vec::new());
    for release in Release::all()? {
        let lacking = release.rejected(&probes, &functions);
        let mut present = Vec::new();
        for (index, claim) in claims.iter().enumerate() {
            if !lacking.contains(&index) {
                found.insert(&claim.item);
                present.push(claim);
            } else if is_due(&claim.item, &release) && !found.contains(&claim.item) {
                differences.push(format!("{}: CUDA {} should have it", claim.item, release.name));
            }
        }
        let proofs: Vec<_> = present.iter().map(|claim| claim.proof.clone()).collect();
        for index in release.rejected(&proofs, &functions) {
            let Claim { item, says, .. } = present[index];
            differences.push(format!("{item}: ours has {says}, unlike CUDA {}", release.name));
        }
    }
    let items: BTreeSet<_> = claims.iter().map(|claim| &claim.item).collect();
    differences.extend(items.difference(&found).map(|item| format!("{item}: no header has it")));
    for expected in DIVIDED_IN_13.iter().filter(|_| bindings.types.contains_key("CUdevResource")) {
        match differences.iter().position(|difference| difference == expected) {
            Some(index) => _ = differences.remove(index),
            None => differences.push(format!("expected, but not found: {expected}")),
        }
    }
    Ok(differences)
}

/// Whether `item` is a driver function that came no later than `release`.
fn is_due(item: &str, release: &Release) -> bool {
    Driver::SYMBOLS.iter().any(|symbol| symbol.name == item && symbol.since <= release.version)
}

pub fn layouts_constants_and_signatures_match_the_headers() -> Outcome {
    let bindings = Bindings::built();
    for symbol in Driver::SYMBOLS {
        assert!(bindings.functions.contains_key(symbol.name), "{} was not read", symbol.name);
    }
    let differences = differences(&bindings)?;
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
    Ok(())
}

/// `cudaTypedefs.h` has a `PFN_cuFoo_vRELEASE` for each version of `cuFoo`, so `cuFoo_v2` came
/// with the second of those releases.
pub fn each_function_is_dated_as_nvidia_dates_it() -> Outcome {
    let headers = ["cudaTypedefs.h", "cudaProfilerTypedefs.h"];
    let words = Release::all()?.into_iter().flat_map(|release| headers.map(|h| release.words(h)));
    let dated: BTreeSet<(String, i32)> = words
        .flatten()
        .filter_map(|word| {
            let (function, release) = word.strip_prefix("PFN_")?.rsplit_once("_v")?;
            Some((function.into(), release.parse().ok()?))
        })
        .collect();
    for symbol in Driver::SYMBOLS {
        let (function, version) = symbol.name.rsplit_once("_v").unwrap_or((symbol.name, "1"));
        let mut releases = dated.iter().filter(|(name, _)| name == function);
        let since = releases.nth(version.parse::<usize>().unwrap() - 1).map(|(_, since)| *since);
        assert_eq!(Some(symbol.since), since, "the release of {}", symbol.name);
    }
    Ok(())
}

pub fn curesult_has_every_code_of_the_headers() -> Outcome {
    let words = Release::all()?.into_iter().flat_map(|release| release.words("cuda.h"));
    let theirs: BTreeSet<_> =
        words.filter(|word| word == "CUDA_SUCCESS" || word.starts_with("CUDA_ERROR_")).collect();
    let ours = Bindings::built().members("CUresult").map(|code| code.name.clone()).collect();
    let unshared: Vec<_> = theirs.symmetric_difference(&ours).collect();
    assert!(unshared.is_empty(), "only one side has {unshared:?}");
    Ok(())
}

pub fn the_libraries_statuses_have_every_code_of_the_headers() -> Outcome {
    let (bindings, newest) = (Bindings::built(), Release::all()?.pop().unwrap());
    // cuDNN keeps these names from version 8, for codes that now have others.
    let former = "ALLOC_FAILED ARCH_MISMATCH MAPPING_ERROR RUNTIME_PREREQUISITE_MISSING \
                  VERSION_MISMATCH";
    let former: Vec<_> = former.split(' ').map(|name| format!("CUDNN_STATUS_{name}")).collect();
    for (header, prefix, owner) in [
        ("cublasLt.h", "CUBLAS_STATUS_", "cublasStatus_t"),
        ("cudnn.h", "CUDNN_STATUS_", "cudnnStatus_t"),
    ] {
        let words = newest.words(header).into_iter();
        let theirs: BTreeSet<_> =
            words.filter(|word| word.starts_with(prefix) && !former.contains(word)).collect();
        assert_eq!(theirs, bindings.members(owner).map(|code| code.name.clone()).collect());
    }
    // NCCL's have no prefix, but each enum's last member counts the others.
    let counts = [("ncclResult_t", "Results"), ("ncclDataType_t", "Types"), ("ncclRedOp_t", "Ops")];
    let claims = counts.map(|(owner, last)| {
        format!("_Static_assert(ncclNum{last} == {}, \"\");", bindings.members(owner).count())
    });
    assert_eq!(newest.rejected(&claims, &[]), BTreeSet::new(), "of {claims:?}");
    Ok(())
}
