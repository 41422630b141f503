name: h800
extend: nvidia
description: NVIDIA H800 SXM 80 GB, 8 to a node
device_name: '\bH800\b(?!.*(PCIe|NVL))' # those cards have a lower peak
node_selector: {nvidia.com/gpu.product: NVIDIA-H800} # set by GPU Feature Discovery, from nvidia-smi's name
peak_tflops: {bf16: 989} # as in verl's table of peaks, and no datasheet
