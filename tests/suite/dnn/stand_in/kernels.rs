//! The twins of the kernels that `DnnHandle` brings itself.

use cuda_safe::dnn::{Activation, Layout, Pooling};
use cuda_safe_sim::{Kernel, register_kernel};

use super::Element;
use crate::dnn::reference::{self, ACTIVATIONS, Tensor, Window, activate, indices};
use crate::dnn::sheet::laid_out;

/// Each with its name as a demangler writes it.
const ELEMENTS: [(Element, &str); 8] = [
    (Element::F16, "f16"),
    (Element::Bf16, "bf16"),
    (Element::F32, "float"),
    (Element::F64, "double"),
    (Element::E4M3, "e4m3"),
    (Element::E5M2, "e5m2"),
    (Element::I8, "signed char"),
    (Element::I32, "int"),
];

type Twin = fn(&Kernel, Element);

pub(super) fn install() {
    register_kernel("cuda_safe_relu", |k| relu(k));
    register_kernel("dnn_copy_rows", |k| copy_rows(k));
    let twins: [(&str, Twin); 5] = [
        ("activate", gated),
        ("finish", finish),
        ("norm", norm),
        ("pool", pool),
        ("rotary", rotary),
    ];
    for (element, of) in ELEMENTS {
        for (name, twin) in twins {
            register_kernel(&format!("dnn_{name}<{of}>"), move |k| twin(k, element));
        }
        for (from, name) in ELEMENTS {
            register_kernel(&format!("dnn_cast<{of}, {name}>"), move |k| cast(k, element, from));
        }
    }
}

/// The elements from `start` of a pointer argument, unless it is null.
fn read(
    k: &Kernel,
    element: Element,
    argument: usize,
    (start, len): (u64, u64),
) -> Option<Vec<f64>> {
    let address = Some(k.arg::<u64>(argument)).filter(|&address| address != 0)?;
    Some(element.read(k, address + start * element.size(), len as usize))
}

fn write(k: &Kernel, element: Element, (argument, start): (usize, u64), values: &[f64]) {
    element.write(k, k.arg::<u64>(argument) + start * element.size(), values);
}

fn combine(values: &mut [f64], others: Option<Vec<f64>>, how: impl Fn(f64, f64) -> f64) {
    values.iter_mut().zip(others.into_iter().flatten()).for_each(|(x, y)| *x = how(*x, y));
}

fn apply(k: &Kernel, argument: usize, values: &mut [f64]) {
    if let Some(&function) = ACTIVATIONS.get(k.arg::<i32>(argument) as usize) {
        values.iter_mut().for_each(|x| *x = activate(function, *x));
    }
}

fn relu(k: &Kernel) {
    let element = match k.arg::<u64>(2) {
        0x7c00 => Element::F16,
        0x7f80 => Element::Bf16,
        0x7f80_0000 => Element::F32,
        _ => Element::F64,
    };
    let [size, count, line_len, leading, lines, stride] =
        [1, 3, 4, 5, 6, 7].map(|i| k.arg::<u64>(i));
    assert_eq!(size, element.size());
    for line in 0..count / line_len {
        let at = line / lines * stride + line % lines * leading;
        let values = read(k, element, 0, (at, line_len)).unwrap().into_iter();
        write(k, element, (0, at), &Vec::from_iter(values.map(|x| activate(Activation::Relu, x))));
    }
}

fn gated(k: &Kernel, element: Element) {
    let [rows, width, stride] = [4, 5, 6].map(|index| k.arg::<u64>(index));
    for row in 0..rows {
        let mut values = read(k, element, 1, (row * stride, width)).unwrap();
        apply(k, 3, &mut values);
        combine(&mut values, read(k, element, 2, (row * stride, width)), |x, y| x * y);
        write(k, element, (0, row * width), &values);
    }
}

fn finish(k: &Kernel, element: Element) {
    let (beta, [batch, stride, lines, leading, len]) = (k.arg::<f64>(4), k.arg::<[u64; 5]>(5));
    for line in 0..batch * lines {
        let (at, mut sums) =
            (line / lines * stride + line % lines * leading, vec![0.0; len as usize]);
        combine(&mut sums, read(k, element, 0, (at, len)).filter(|_| beta != 0.0), |_, c| beta * c);
        combine(&mut sums, read(k, element, 1, (at, len)), |x, y| x + y);
        combine(&mut sums, read(k, element, 2, (0, len)), |x, y| x + y);
        apply(k, 3, &mut sums);
        write(k, element, (0, at), &sums);
    }
}

fn cast(k: &Kernel, to: Element, from: Element) {
    let (divides, [rows, width]) = (k.arg::<i32>(3) != 0, [4, 5].map(|index| k.arg::<u64>(index)));
    for row in 0..rows {
        let scale = read(k, Element::F32, 2, (row, 1)).map_or(1.0, |scale| scale[0]);
        let values = read(k, from, 1, (row * width, width)).unwrap().into_iter();
        let values = Vec::from_iter(values.map(|x| if divides { x / scale } else { x * scale }));
        write(k, to, (0, row * width), &values);
    }
}

fn norm(k: &Kernel, element: Element) {
    let (centres, epsilon) = (k.arg::<i32>(5) != 0, k.arg::<f32>(6).into());
    let [rows, width] = [7, 8].map(|index| k.arg::<u64>(index));
    for at in (0..rows).map(|row| row * width) {
        let mut values = read(k, element, 1, (at, width)).unwrap();
        if let Some(residual) = read(k, element, 2, (at, width)) {
            combine(&mut values, Some(residual), |x, y| x + y);
            write(k, element, (2, at), &values);
            values = read(k, element, 2, (at, width)).unwrap();
        }
        values = reference::norm(&values, centres, epsilon);
        combine(&mut values, read(k, element, 3, (0, width)), |x, y| x * y);
        combine(&mut values, read(k, element, 4, (0, width)), |x, y| x + y);
        write(k, element, (0, at), &values);
    }
}

fn rotary(k: &Kernel, element: Element) {
    let [tokens, stride, heads, head_size, pairs] = k.arg::<[u64; 5]>(4);
    let frequencies = k.read::<f32>(k.arg(2), pairs as usize);
    for (token, position) in (0..).zip(k.read::<i32>(k.arg(1), tokens as usize)) {
        for at in (0..heads).map(|head| token * stride + head * head_size) {
            let mut head = read(k, element, 0, (at, 2 * pairs)).unwrap();
            reference::rotate(&mut head, position, &frequencies, k.arg::<i32>(3) != 0);
            write(k, element, (0, at), &head);
        }
    }
}

fn copy_rows(k: &Kernel) {
    let [rows, width, to_stride, from_stride, table_rows] = k.arg::<[u64; 5]>(4);
    let (to, from, scatters) = (k.arg::<u64>(0), k.arg::<u64>(1), k.arg::<i32>(3) != 0);
    let row_at = |row| k.read::<u8>(from + row * from_stride, width as usize);
    for (row, index) in (0..).zip(k.read::<i32>(k.arg(2), rows as usize)) {
        match (u64::try_from(index).ok().filter(|&index| index < table_rows), scatters) {
            (Some(index), true) => k.write(to + index * to_stride, &row_at(row)),
            (Some(index), false) => k.write(to + row * to_stride, &row_at(index)),
            (None, true) => {}
            (None, false) => k.write(to + row * to_stride, &vec![0_u8; width as usize]),
        }
    }
}

fn pool(k: &Kernel, element: Element) {
    let poolings = [Pooling::Max, Pooling::Average, Pooling::AverageWithoutPadding];
    let [[batch, channels], [height, width], _, size, stride, padding] =
        k.arg::<[[u32; 2]; 6]>(3).map(|pair| pair.map(|number| number as usize));
    let shape = [batch, channels, height, width];
    let len = shape.iter().product::<usize>() as u64;
    let stored = (len > 0).then(|| read(k, element, 1, (0, len))).flatten().unwrap_or_default();
    let place = |[n, c, h, w]: [usize; 4]| ((n * height + h) * width + w) * channels + c;
    let x = Tensor { shape, values: indices(shape).map(|at| stored[place(at)]).collect() };
    let window = Window { stride, padding, dilation: [1; 2] };
    let y = reference::pool(&x, poolings[k.arg::<i32>(2) as usize], size, window);
    write(k, element, (0, 0), &laid_out(&y, Layout::Nhwc));
}
