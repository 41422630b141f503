name: h200
extend: nvidia
description: NVIDIA H200 SXM 141 GB, 8 to a node
device_name: '\bH200\b(?!.*NVL)' # that card has a lower peak
node_selector: {nvidia.com/gpu.product: NVIDIA-H200} # set by GPU Feature Discovery, from nvidia-smi's name
peak_tflops: {bf16: 989, fp16: 989, fp8: 1979} # NVIDIA's datasheet, dense
