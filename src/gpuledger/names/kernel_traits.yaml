# What else a kernel's name tells. Each pattern is searched in the same part of the name as the categories' are, unless
# it says otherwise. Spaces in a pattern do not count.

library: >-
  (?<!\w)(at|c10|cutlass\w*|cute|cudnn|cublas\w*|cub|thrust|flash|pytorch_flash|flashinfer|vllm|tensorrt_llm|onnxruntime|cudf
  |raft|Eigen|tensorflow|xla|transformer_engine|apex|cusparse|cask\w*|winograd\w*)::
  |^(kepler|maxwell|pascal|volta|turing|ampere|hopper|sm\d+|cutlass|cudnn|nvjet|Cijk|trt|magma|cupy|fmha|flash_[fb]wd)_
  |^triton_(poi|red|per|tem)_|^(loop|input|wrapped)_\w*fusion|convolve_[sh]gemm|gemv(2[NT]|NSP|x)|gemmSN_|sgemm_largek
  |^(vectorized_|unrolled_)?elementwise_kernel|indexing_backward_kernel|multi_tensor_apply_kernel|^(regular|vector)_fft

# A compiler made it of several operators, or it works on many tensors at once.
fused: '^triton_|fusion|^wrapped_|fused|multi_tensor_apply|generatedNative'

# Libraries say which instructions a kernel uses. Those of tensor cores read like `s1688gemm`.
plain_arithmetic: >-
  (?i:(kepler|maxwell|pascal|volta|turing|ampere|hopper)_(fp16_)?[shc](gemm|cudnn)|_ffma|simt_|MmaSimt|magma_sgemm
  |sgemm_largek|gemmSN_|convolve_sgemm)

# It loads a 16-bit matrix one or two values at a time.
misaligned: '(bf16|f16|h\d{3,5}gemm)\w*_align[12](?!\d)'

# These two are searched in the name with its template arguments.
narrow_type: '(?i:half|b?f(p|loat)?16|f(p|loat)?8|e[45]m[23]|int8|(?<![a-z])[isu]8|fp4|hgemm|hcudnn|h\d{3,5}(gemm|cudnn)|double|f64)'
wide_type: '(?<![a-z])(float|fp?32)(?![a-z\d])|tf32|xf32|tensorop_s\d+|_s1688|nvjet_sss'
