//! The twins of the kernels that `DnnHandle` brings itself.

use cuda_safe::dnn::{Activation, Layout, Pooling};
use cuda_safe_sim::{Kernel, register_kernel};

use super::Element;
use crate::dnn::reference::{self, Tensor, Window, activate, indices};
use crate::dnn::sheet::laid_out;

/// The type, and its size, that the argument at `index` and the next one describe.
fn element(kernel: &Kernel, index: usize) -> (Element, u64) {
    let element = match kernel.arg::<u64>(index + 1) {
        0x7c00 => Element::F16,
        0x7f80 => Element::Bf16,
        0x7f80_0000 => Element::F32,
        _ => Element::F64,
    };
    (element, kernel.arg(index))
}

pub(super) fn install() {
    register_kernel("cuda_safe_relu", |k| {
        let (element, size) = element(k, 1);
        let [data, count, line_len, leading, lines, stride] =
            [0, 3, 4, 5, 6, 7].map(|index| k.arg::<u64>(index));
        for line in 0..count / line_len {
            let at = data + (line / lines * stride + line % lines * leading) * size;
            let values = element.read(k, at, line_len as usize).into_iter();
            element.write(k, at, &Vec::from_iter(values.map(|x| activate(Activation::Relu, x))));
        }
    });
    register_kernel("cuda_safe_max_pool", |k| {
        let ((element, _), [count, channels]) =
            (element(k, 2), [4, 5].map(|index| k.arg::<u32>(index) as usize));
        let [[height, width], [rows, columns], size, stride, padding] =
            k.arg::<[[u32; 2]; 5]>(6).map(|pair| pair.map(|number| number as usize));
        let shape = [count / (channels * rows * columns), channels, height, width];
        let stored = element.read(k, k.arg(1), shape.iter().product());
        let place = |[n, c, h, w]: [usize; 4]| ((n * height + h) * width + w) * channels + c;
        let x = Tensor { shape, values: indices(shape).map(|at| stored[place(at)]).collect() };
        let y =
            reference::pool(&x, Pooling::Max, size, Window { stride, padding, dilation: [1; 2] });
        element.write(k, k.arg(0), &laid_out(&y, Layout::Nhwc));
    });
}
