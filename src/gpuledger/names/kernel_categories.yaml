# The built-in kernel categories. The first rule that is found in a kernel's name wins, whatever the case.
# The name is the function's, with its namespaces. Only for a wrapper such as cutlass::Kernel2 does it go on with the
# template's arguments.

# Compilers list in a kernel's name all the operators that they fused, so its prefix must decide first.
- attention: 'triton_tem_.*attention'
- convolution: 'triton_tem_.*convolution|triton_convolution'
- gemm: 'triton_tem_|triton_b?mm\b'
- elementwise: 'triton_poi_'
- normalization: 'triton_(red|per)_.*(layer|batch|group|rms|instance)_?norm'
- softmax: 'triton_(red|per)_.*softmax'
- reduction: 'triton_(red|per)_'
- layout: '^(loop|input|wrapped)_transpose'
- reduction: '^(loop|input|wrapped)_reduce'
- indexing: '^(loop|input|wrapped)_(gather|scatter|dynamic_|slice|concatenate|pad)'
- elementwise: '^loop_\w*fusion|^wrapped_'

- communication: '[nr]ccl|nvshmem|cross_device_reduce|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|deep_ep::'
- attention: >-
    flash(_|::|attn|infer::.*(prefill|decode|merge))|fmha|attention|(?<![a-z])(attn|mha|sdpa|xqa)(?![a-z])
# A convolution that converts its output on the way names both.
- convolution: '^(?=.*(nhwc2nchw|nchw2nhwc|nd?hwc_?to_?n|n[cd]+hw_?to_?n)).*([fdw]grad(?!i)|fprop|gemm|winograd|[shi]\d*cudnn|conv(?!er))'
- layout: >-
    n[cd]+hw_?to_?n|nd?hwc_?to_?n|nchw2nhwc|nhwc2nchw|(nchw|nhwc)AddPadding|transpos(e|ition)(?!d|.*(gemm|conv))|reformat
    |permut(e|ation)_?kernel|convertTensor|tensorTransform|cuInt8::nc
- normalization: >-
    (layer|batch|group|rms|instance)_?norm|(?<![a-z])(bn_[fb]w|ln_[fb]wd)|RowwiseMoments|GammaBetaBackward
- convolution: >-
    conv(?!er|ex|ec)|[fdw]grad(?!i)|fprop|winograd|implicit_gemm|im2col|col2im|[shi]\d*cudnn|cudnn.*gemm|gcgemm
    |fft2d_(r2c|c2r)|cask_\w+::computeOffsets|pointwise_mult_and_sum|^igemm_
- gemm: 'gemm|^Cijk_|gemv|matmul|nvjet|splitKreduce|marlin|machete|fused_moe_kernel|mul_mat|(?<![a-z])b?mm(?![a-z])'
- softmax: 'softmax'
- pooling: '(max|avg|average)_?pool|pooling'
- optimizer: 'adam|(?<![a-z])(sgd|lamb)(?![a-z])|FusedOptimizer'
- sort: '(?<![a-z])sort|radix_?sort|merge_?sort|bitonic|top_?k'
- fft: 'fft'
- indexing: 'index(ing)?_|indexSelect|indexFunc|gather|scatter|embedding|CatArray|reshape_and_cache'
- reduction: 'reduc(e|tion)|(nrm2|asum|(?<![a-z])dot)_kernel|DeviceScan|scan_(inner|outer)|nll_loss'
- elementwise: >-
    element_?wise|pointwise|multi_tensor_apply|op_generic_tensor|dropout|act_and_mul|(?<![a-z])(gelu|silu|relu)(?![a-z])
    |rotary|^cupy_\w+__|^cupy_fill|axpy|scal_kernel|generatedNative|DeviceTransform|for_each|SubTensorOp
