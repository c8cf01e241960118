//! The error type.

use std::error::Error;

use cuda_safe::dnn::{Conv2d, DnnError};
use cuda_safe::nccl::NcclError;
use cuda_safe::prelude::*;
use cuda_safe::sys::CUresult;
use cuda_safe::{DriverVersion, ErrorCode, ErrorKind, Image, check, driver_function};

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_result_is_at_most_two_words),
        case!(a_failed_call_is_named_and_a_refusal_is_not),
        case!(a_bare_invalid_argument_has_the_driver_s_reason),
        case!(any_function_of_the_driver_can_be_looked_up),
        case!(an_unknown_code_keeps_its_number),
        case!(only_faults_are_fatal),
        case!(an_io_failure_keeps_its_source_and_does_not_repeat_it),
        case!(a_converted_error_keeps_its_message_and_its_original),
        case!(handles_and_buffers_cross_threads),
    ]
}

fn a_result_is_at_most_two_words() -> Outcome {
    assert!(size_of::<CudaResult<()>>() <= 2 * size_of::<usize>());
    Ok(())
}

fn a_failed_call_is_named_and_a_refusal_is_not() -> Outcome {
    cuda_safe::init()?;
    let error = fails(raw!(cuDeviceGet(&mut 0, 9999)), ErrorCode::InvalidDevice, &["cuDeviceGet"]);
    assert_eq!((error.kind(), error.call()), (ErrorKind::Driver, Some("cuDeviceGet")));
    let refusal = fails(Device::get(9999), ErrorCode::InvalidDevice, &["9999"]);
    assert_eq!((refusal.kind(), refusal.call()), (ErrorKind::Refused, None));
    Ok(())
}

fn a_bare_invalid_argument_has_the_driver_s_reason() -> Outcome {
    needs_gpu("log")?;
    needs_driver(13, 0)?;
    let rig = Rig::new()?;
    let refused =
        unsafe { rig.a.launch(&rig.module.get_function("spin")?, Launch::new(1, 2048), (0_u64,)) };
    let said = fails(refused, ErrorCode::InvalidValue, &["invalid argument ("]).to_string();
    let reason = said.split_once("invalid argument (").unwrap().1;
    assert!(reason.to_lowercase().contains("block"), "{said}");
    Ok(())
}

fn any_function_of_the_driver_can_be_looked_up() -> Outcome {
    needs_gpu("lookup by name")?;
    needs_driver(11, 3)?;
    let (version, mut count) = (DriverVersion::new(11, 3), 0);
    cuda_safe::init()?;
    let found = driver_function("cuDeviceGetCount", version)?;
    let get: unsafe extern "C" fn(*mut i32) -> CUresult = unsafe { std::mem::transmute(found) };
    check(unsafe { get(&mut count) }, "cuDeviceGetCount")?;
    assert_eq!(count as usize, Device::count()?);
    for name in ["cuMemAlloc_v2", "cuGreenCtxCreate", "cu\0Init"] {
        fails(driver_function(name, version), ErrorCode::NotFound, &["CUDA 11.3 has no"]);
    }
    fails(
        driver_function("cuInit", DriverVersion::new(99, 0)),
        ErrorCode::CallRequiresNewerDriver,
        &["99.0"],
    );
    Ok(())
}

fn an_unknown_code_keeps_its_number() -> Outcome {
    let error = check(CUresult(31337), "cuNovelty").unwrap_err();
    assert_eq!(CUresult::from(error.code()), CUresult(31337));
    assert!(error.to_string().contains("31337"), "{error}");
    Ok(())
}

fn only_faults_are_fatal() -> Outcome {
    assert!(ErrorCode::IllegalAddress.is_fatal() && ErrorCode::LaunchFailed.is_fatal());
    assert!(!ErrorCode::OutOfMemory.is_fatal() && !ErrorCode::InvalidValue.is_fatal());
    assert!(check(CUresult::CUDA_ERROR_ASSERT, "cuNovelty").unwrap_err().is_fatal());
    assert!(!CudaError::new(ErrorCode::Assert, "a borrowed code").is_fatal());
    Ok(())
}

fn an_io_failure_keeps_its_source_and_does_not_repeat_it() -> Outcome {
    let error = fails(Image::ptx_file("no/such.ptx"), ErrorCode::FileNotFound, &["no/such.ptx"]);
    let source = error.source().and_then(|source| source.downcast_ref::<std::io::Error>());
    assert_eq!(source.map(|source| source.kind()), Some(std::io::ErrorKind::NotFound));
    assert_eq!(error.kind(), ErrorKind::Io);
    assert_eq!(error.to_string(), "reading no/such.ptx failed [CUDA_ERROR_FILE_NOT_FOUND]");
    assert_eq!(format!("{error:?}"), format!("{error}: {}", source.unwrap()));
    Ok(())
}

fn a_converted_error_keeps_its_message_and_its_original() -> Outcome {
    let invalid = Conv2d::new([1, 3, 8, 8], [1, 2, 1, 1]).output_shape().unwrap_err();
    let error = CudaError::from(invalid.clone());
    assert_eq!(error.to_string(), format!("{invalid} [CUDA_ERROR_INVALID_VALUE]"));
    assert!(matches!(error.downcast_ref(), Some(DnnError::Invalid { .. })));
    assert_eq!((error.kind(), error.source().is_none()), (ErrorKind::Refused, true));

    let error = CudaError::from(NcclError::Aborted);
    assert!(matches!(error.downcast_ref(), Some(NcclError::Aborted)));
    assert_eq!((error.kind(), error.source().is_none()), (ErrorKind::Library, true));

    let unread = Image::ptx_file("no/such.ptx").unwrap_err();
    assert_eq!(format!("{:?}", DnnError::from(unread.clone())), format!("{unread:?}"));
    assert_eq!(format!("{:?}", NcclError::from(unread.clone())), format!("{unread:?}"));
    Ok(())
}

fn handles_and_buffers_cross_threads() -> Outcome {
    fn shared(value: &(impl Send + Sync + std::fmt::Debug)) {
        let elsewhere = std::thread::scope(|scope| scope.spawn(|| format!("{value:?}")).join());
        assert_eq!(elsewhere.unwrap(), format!("{value:?}"));
    }
    let rig = Rig::new()?;
    let (device, pinned) = (rig.filled(1, 4)?, PinnedBuffer::<u8>::zeroed(&rig.ctx, 4)?);
    shared(&(
        &rig.ctx,
        &rig.a,
        &rig.module,
        rig.module.get_function("spin")?,
        Event::new(&rig.ctx)?,
    ));
    shared(&(&device, device.slice(1..)?, &pinned, Device::get(9999)));
    Ok(())
}
