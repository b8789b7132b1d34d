//! Convolutions through cuDNN, in the two layouts that the compiler brings them into.
//!
//! With features last (`b01f_o01i->b01f`) a convolution is cuDNN's forward one. With the batch and the features
//! exchanged (`f01b_i01o->f01b`) it is the gradient of a filter, whose strides are the window's dilations.

use cudarc::cudnn::sys::{
    self, cudnnConvolutionBwdFilterAlgo_t as Backward, cudnnConvolutionFwdAlgo_t as Forward,
    cudnnDataType_t as DataType, cudnnMathType_t as Math,
};
use hlo_ir::{ElementType, Op, WindowDimension};

use super::{Context, Routine, one_and_zero};
use crate::RuntimeError;
use crate::cuda::DeviceSlice;
use crate::cuda::library::{Cudnn, Owned, owned, written};
use crate::program::Product;

const MAX_WORKSPACE_BYTES: usize = 256 << 20;

/// Transforms are left out: they round worse, and spread one NaN over a whole tile.
const FORWARD: [Forward; 3] = [
    Forward::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
    Forward::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
    Forward::CUDNN_CONVOLUTION_FWD_ALGO_GEMM,
];
const BACKWARD: [Backward; 3] = [
    Backward::CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1,
    Backward::CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0,
    Backward::CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3,
];

/// In cuDNN's terms, where `y = x * w` whichever of them is sought.
#[derive(Debug)]
pub(super) struct Convolution {
    seeks_filter: bool,
    ty: ElementType,
    math: Math,
    /// The dimensions of `x`, `w` and `y` in cuDNN's order, features second. In memory the features are last.
    dims: [Vec<i32>; 3],
    padding: Vec<i32>,
    strides: Vec<i32>,
    dilations: Vec<i32>,
    group_count: i32,
}

struct Descriptors {
    x: Owned<sys::cudnnTensorDescriptor_t>,
    w: Owned<sys::cudnnFilterDescriptor_t>,
    y: Owned<sys::cudnnTensorDescriptor_t>,
    window: Owned<sys::cudnnConvolutionDescriptor_t>,
}

impl Convolution {
    pub fn new(product: &Product, is_exact: bool) -> Option<Self> {
        let Op::Convolution(convolution) = &product.op else { return None };
        let (labels, window, ty) = (&convolution.dimensions, &convolution.window, product.shapes[2].element_type());
        let last = window.len() + 1;
        let seeks_filter = match [labels.input_feature, labels.kernel_input_feature, labels.output_feature] {
            features if features == [last; 3] => false,
            [0, 0, 0] if convolution.feature_group_count == 1 && window.iter().all(|it| it.stride == 1) => true,
            _ => return None,
        };
        let is_plain = |it: &WindowDimension| {
            it.base_dilation == 1 && !it.reversed && it.padding_low == it.padding_high && it.padding_low >= 0
        };
        let fits =
            |it: &hlo_ir::ArrayShape| it.element_type() == ty && (1..=i32::MAX as usize).contains(&it.element_count());
        let spatial = [&labels.input_spatial, &labels.kernel_spatial, &labels.output_spatial];
        if !((1..=3).contains(&window.len())
            && convolution.batch_group_count == 1
            && window.iter().all(is_plain)
            && product.shapes.iter().all(fits)
            && spatial.iter().all(|it| it.iter().copied().eq(1..last))
            && data_type(ty).is_some())
        {
            return None;
        }
        // cuDNN wants at least two spatial dimensions.
        let extra = (window.len() == 1).then_some(WindowDimension::of_size(1));
        let each = |of: fn(&WindowDimension) -> i64| {
            extra.iter().chain(window).map(|it| of(it).try_into().ok()).collect::<Option<Vec<i32>>>()
        };
        let (mut strides, mut dilations) = (each(|it| it.stride as i64)?, each(|it| it.window_dilation as i64)?);
        let mut dims = product.shapes.each_ref().map(|shape| {
            let dims = shape.dims();
            [dims[0], dims[last]]
                .iter()
                .chain(extra.as_ref().map(|it| &it.size))
                .chain(&dims[1..last])
                .map(|&it| it as i32)
                .collect()
        });
        if seeks_filter {
            dims.swap(1, 2);
            std::mem::swap(&mut strides, &mut dilations);
        }
        let math = match ty {
            ElementType::F64 => Math::CUDNN_DEFAULT_MATH,
            ElementType::F32 if is_exact => Math::CUDNN_FMA_MATH,
            _ => Math::CUDNN_TENSOR_OP_MATH,
        };
        let (padding, group_count) = (each(|it| it.padding_low)?, convolution.feature_group_count as i32);
        Some(Self { seeks_filter, ty, math, dims, padding, strides, dilations, group_count })
    }

    fn describe(&self) -> Result<Descriptors, RuntimeError> {
        let (library, rank, ty) =
            (Cudnn::get()?, self.dims[0].len() as i32, data_type(self.ty).expect("the type was checked"));
        let compute = if self.ty == ElementType::F64 { ty } else { DataType::CUDNN_DATA_FLOAT };
        // SAFETY: each array has the length that is passed with it.
        unsafe {
            let tensor = |dims: &[i32]| {
                let stride = |dimension: usize| {
                    if dimension == 1 { 1 } else { dims[1] * dims[(dimension + 1).max(2)..].iter().product::<i32>() }
                };
                let strides: Vec<_> = (0..dims.len()).map(stride).collect();
                let tensor = owned!(Cudnn.cudnnCreateTensorDescriptor(), cudnnDestroyTensorDescriptor);
                library.cudnnSetTensorNdDescriptor(tensor.0, ty, rank, dims.as_ptr(), strides.as_ptr())?;
                Ok::<_, RuntimeError>(tensor)
            };
            let w = owned!(Cudnn.cudnnCreateFilterDescriptor(), cudnnDestroyFilterDescriptor);
            library.cudnnSetFilterNdDescriptor(
                w.0,
                ty,
                sys::cudnnTensorFormat_t::CUDNN_TENSOR_NHWC,
                rank,
                self.dims[1].as_ptr(),
            )?;
            let window = owned!(Cudnn.cudnnCreateConvolutionDescriptor(), cudnnDestroyConvolutionDescriptor);
            let [padding, strides, dilations] = [&self.padding, &self.strides, &self.dilations].map(|it| it.as_ptr());
            let mode = sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
            library.cudnnSetConvolutionNdDescriptor(window.0, rank - 2, padding, strides, dilations, mode, compute)?;
            library.cudnnSetConvolutionGroupCount(window.0, self.group_count)?;
            library.cudnnSetConvolutionMathType(window.0, self.math)?;
            Ok(Descriptors { x: tensor(&self.dims[0])?, w, y: tensor(&self.dims[2])?, window })
        }
    }
}

impl Routine for Convolution {
    /// A position in [`FORWARD`] or [`BACKWARD`].
    type Algorithm = usize;

    fn library() -> Option<String> {
        Cudnn::get().ok().map(|it| format!("{} {:?}", it.path.display(), it.version()))
    }

    fn product_count(&self) -> usize {
        self.dims[1][1..].iter().chain(&self.dims[2]).fold(1, |count, &it| count.saturating_mul(it as usize))
    }

    fn algorithms(&self, context: Context) -> Result<Vec<(usize, usize)>, RuntimeError> {
        let (library, handle) = (Cudnn::get()?, context.cudnn()?);
        let Ok(Descriptors { x, w, y, window }) = self.describe() else { return Ok(Vec::new()) };
        // SAFETY: the descriptors are alive, and the calls write a number.
        let workspace_bytes = |algorithm: usize| unsafe {
            written(|bytes| match self.seeks_filter {
                true => library.cudnnGetConvolutionBackwardFilterWorkspaceSize(
                    handle,
                    x.0,
                    y.0,
                    window.0,
                    w.0,
                    BACKWARD[algorithm],
                    bytes,
                ),
                false => library.cudnnGetConvolutionForwardWorkspaceSize(
                    handle,
                    x.0,
                    w.0,
                    window.0,
                    y.0,
                    FORWARD[algorithm],
                    bytes,
                ),
            })
        };
        Ok((0..FORWARD.len())
            .filter_map(|it| Some((it, workspace_bytes(it).ok().filter(|&it| it <= MAX_WORKSPACE_BYTES)?)))
            .collect())
    }

    unsafe fn launch(
        &self,
        context: Context,
        algorithm: usize,
        arrays: &[DeviceSlice],
        workspace: DeviceSlice,
    ) -> Result<(), RuntimeError> {
        let (library, handle, Descriptors { x, w, y, window }) = (Cudnn::get()?, context.cudnn()?, self.describe()?);
        let ([one, zero], bytes) = (one_and_zero(self.ty), workspace.size_bytes);
        let [result, input, kernel, workspace] = [arrays[0], arrays[1], arrays[2], workspace].map(DeviceSlice::pointer);
        // SAFETY: as the caller promises. The library copies what it needs of the descriptors.
        Ok(unsafe {
            match self.seeks_filter {
                true => library.cudnnConvolutionBackwardFilter(
                    handle,
                    one,
                    x.0,
                    input,
                    y.0,
                    kernel,
                    window.0,
                    BACKWARD[algorithm],
                    workspace,
                    bytes,
                    zero,
                    w.0,
                    result,
                ),
                false => library.cudnnConvolutionForward(
                    handle,
                    one,
                    x.0,
                    input,
                    w.0,
                    kernel,
                    window.0,
                    FORWARD[algorithm],
                    workspace,
                    bytes,
                    zero,
                    y.0,
                    result,
                ),
            }
        }?)
    }
}

fn data_type(ty: ElementType) -> Option<DataType> {
    match ty {
        ElementType::F16 => Some(DataType::CUDNN_DATA_HALF),
        ElementType::Bf16 => Some(DataType::CUDNN_DATA_BFLOAT16),
        ElementType::F32 => Some(DataType::CUDNN_DATA_FLOAT),
        ElementType::F64 => Some(DataType::CUDNN_DATA_DOUBLE),
        _ => None,
    }
}
