# Peak rates from the makers' data sheets: memory in GB/s, the rest in TFLOP/s at boost clocks, without sparsity.
# float32 is without tensor cores. For GeForce GPUs, 16-bit rates are those that accumulate in float32, as PyTorch does.
# A key is a pattern for the whole of a GPU's name, and the first that fits wins. A config's `peaks` come before these.
'(Tesla )?V100-(SXM2|DGXS)-\d+GB': {memory_gb_per_s: 900, float64: 7.8, float32: 15.7, float16: 125}
'(Tesla )?V100-PCIE-\d+GB': {memory_gb_per_s: 900, float64: 7, float32: 14, float16: 112}
'(Tesla )?V100S-PCIE-32GB': {memory_gb_per_s: 1134, float64: 8.2, float32: 16.4, float16: 130}
'(Tesla|NVIDIA) T4': {memory_gb_per_s: 320, float32: 8.1, float16: 65, int8: 130}
'(NVIDIA )?A100-(SXM4-40GB|PCIE-40GB|PG509-200)':
  &a100 {memory_gb_per_s: 1555, float64: 19.5, float32: 19.5, tf32: 156, float16: 312, bfloat16: 312, int8: 624}
'(NVIDIA )?A100-SXM4?-80GB': {<<: *a100, memory_gb_per_s: 2039}
'NVIDIA A100 80GB PCIe': {<<: *a100, memory_gb_per_s: 1935}
'NVIDIA A10': {memory_gb_per_s: 600, float32: 31.2, tf32: 62.5, float16: 125, bfloat16: 125, int8: 250}
'NVIDIA A40': {memory_gb_per_s: 696, float32: 37.4, tf32: 74.8, float16: 149.7, bfloat16: 149.7, int8: 299.3}
'NVIDIA RTX A6000': {memory_gb_per_s: 768, float32: 38.7, tf32: 77.4, float16: 154.8, bfloat16: 154.8, int8: 309.7}
'NVIDIA L4': {memory_gb_per_s: 300, float32: 30.3, tf32: 60, float16: 121, bfloat16: 121, float8: 242, int8: 242}
'NVIDIA L40S': {memory_gb_per_s: 864, float32: 91.6, tf32: 183, float16: 362, bfloat16: 362, float8: 733, int8: 733}
'NVIDIA H100 80GB HBM3': &h100
  {memory_gb_per_s: 3350, float64: 67, float32: 67, tf32: 495, float16: 989, bfloat16: 989, float8: 1979, int8: 1979}
'NVIDIA H100 PCIe':
  {memory_gb_per_s: 2000, float64: 51, float32: 51, tf32: 378, float16: 756, bfloat16: 756, float8: 1513, int8: 1513}
'NVIDIA H100 NVL': &h100_nvl
  {memory_gb_per_s: 3900, float64: 60, float32: 60, tf32: 417, float16: 835, bfloat16: 835, float8: 1670, int8: 1670}
'NVIDIA H200': {<<: *h100, memory_gb_per_s: 4800}
'NVIDIA H200 NVL': {<<: *h100_nvl, memory_gb_per_s: 4800}
'NVIDIA B200':
  {memory_gb_per_s: 8000, float64: 37, float32: 75, tf32: 1100, float16: 2250, bfloat16: 2250, float8: 4500, int8: 4500}
'(NVIDIA )?GeForce RTX 3090': {memory_gb_per_s: 936, float32: 35.6, tf32: 35.6, float16: 71, bfloat16: 71, int8: 284}
'NVIDIA GeForce RTX 4090':
  {memory_gb_per_s: 1008, float32: 82.6, tf32: 82.6, float16: 165.2, bfloat16: 165.2, float8: 330.3, int8: 660.6}
'NVIDIA GeForce RTX 5080':
  {memory_gb_per_s: 960, float32: 56.3, tf32: 56.3, float16: 112.6, bfloat16: 112.6, float8: 225.1, int8: 450.2}
'NVIDIA GeForce RTX 5090':
  {memory_gb_per_s: 1792, float32: 104.8, tf32: 104.8, float16: 209.5, bfloat16: 209.5, float8: 419, int8: 838}
'AMD Instinct MI210': {memory_gb_per_s: 1638, float64: 45.3, float32: 45.3, float16: 181, bfloat16: 181, int8: 181}
'AMD Instinct MI300X( VF)?': &mi300x
  {memory_gb_per_s: 5300, float64: 163.4, float32: 163.4, tf32: 653.7, float16: 1307.4, bfloat16: 1307.4,
   float8: 2614.9, int8: 2614.9}
'AMD Instinct MI325X( VF)?': {<<: *mi300x, memory_gb_per_s: 6000}
