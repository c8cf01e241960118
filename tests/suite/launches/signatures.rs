//! Declarations, held against kernels that are compiled from CUDA C++.

use cuda_safe::dnn::bf16;
use cuda_safe::prelude::*;
use cuda_safe::{CudaSource, ErrorCode::InvalidValue, PointerTable, PtxCache, SignatureCheck};

use crate::harness::*;
use crate::nvrtc::needs_nvrtc;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_wrong_type_or_a_missing_const_shows_both_signatures).alone(),
        case!(one_declaration_serves_each_element_type).alone(),
    ]
}

const SOURCE: &str = r#"
    #include <cuda_bf16.h>
    #include <stdint.h>
    extern "C" __global__ void lax(float *y, float *x, float a, bool flag) {}
    extern "C" __global__ void batch(const float *const *xs, void *out, size_t n) {}
    template <class T> __global__ void put(T *out, T value, uint32_t n) {
        if (threadIdx.x < n) out[threadIdx.x] = value;
    }
    extern "C" __global__ void first_u64(uint64_t *out) {}
"#;

kernel! {
    unsafe fn put<T>(out: &mut [T], value: T, n: u32)
    where out.len() >= n;
    launch Launch::new(1, n)
}

fn load(rig: &Rig) -> Outcome<Module> {
    needs_nvrtc()?;
    let names = [put::<f32>::name(), put::<bf16>::name(), "put<size_t>".into()];
    let source = names.into_iter().fold(CudaSource::new(SOURCE), CudaSource::instantiate);
    Ok(PtxCache::disabled().load_cuda(&rig.ctx, &source)?)
}

fn a_wrong_type_or_a_missing_const_shows_both_signatures() -> Outcome {
    kernel! {
        unsafe fn integer(y: &mut [f32], x: &mut [f32], a: i32, flag: bool) = "lax";
        launch Launch::new(0, 1);

        unsafe fn read_only(y: &mut [f32], x: &[f32], a: f32, flag: bool) = "lax";
        launch Launch::new(0, 1);

        unsafe fn lax(y: &mut [f32], x: &[f32] as "float *", a: f32, flag: bool);
        launch Launch::new(0, 1);

        unsafe fn batch(xs: &PointerTable<f32>, out: Option<&mut [u8]>, n: usize);
        launch Launch::new(0, 1);

        unsafe fn first<T>(out: &mut [T]) = "first_{T}";
        launch Launch::new(0, 1);
    }
    let module = load(&Rig::new()?)?;
    let real = "lax(float*, float*, float, bool)";
    fails(integer::load(&module), InvalidValue, &["parameter 3 is `float`", "a: i32, flag", real]);
    let words = ["`x: &[f32]`", "declare it as `&mut [f32]`", "`as \"float*\"`", real];
    fails(read_only::load(&module), InvalidValue, &words);
    let checks = [
        lax::load(&module)?.checked(),
        batch::load(&module)?.checked(),
        first::<u64>::load(&module)?.checked(),
    ];
    assert_eq!(checks, [SignatureCheck::Types; 3]);
    Ok(())
}

fn one_declaration_serves_each_element_type() -> Outcome {
    fn put_twice<T: bytemuck::Pod>(rig: &Rig, module: &Module, value: T) -> CudaResult<Vec<T>> {
        if on_simulator() {
            cuda_safe_sim::register_kernel("put", |k| k.write(k.arg(0), &[k.arg::<T>(1); 2]));
        }
        let mut out = DeviceBuffer::zeroed(&rig.a, 3)?;
        put::load(module)?.launch(&rig.a, &mut out, value, 2)?;
        out.to_vec()
    }
    let rig = Rig::new()?;
    let module = load(&rig)?;
    assert_eq!(put_twice(&rig, &module, 1.5_f32)?, [1.5, 1.5, 0.0]);
    assert_eq!(put_twice(&rig, &module, bf16::ONE)?, [bf16::ONE, bf16::ONE, bf16::ZERO]);
    assert_eq!(put_twice(&rig, &module, u64::MAX)?, [u64::MAX, u64::MAX, 0]);
    fails(put::<i16>::load(&module), cuda_safe::ErrorCode::NotFound, &["put<short>", "put<float>"]);
    Ok(())
}
