name: h100
extend: nvidia
description: NVIDIA H100 SXM 80 GB, 8 to a node
device_name: '\bH100\b(?!.*(PCIe|NVL))' # those cards have a lower peak
node_selector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3} # set by GPU Feature Discovery
peak_tflops: {bf16: 989, fp16: 989, fp8: 1979} # NVIDIA's datasheet, dense
