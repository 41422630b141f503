# The model types whose weights are counted, and what their config.json may leave unsaid: the defaults of their
# config classes, and traits that only their code shows. A type's `_text` variant has the same entry.
# tests/analysis/metrics/test_real_models.py checks each type that transformers knows against the real model.
#
# Traits: plain_mlp (two matrices and no gate), attn_output_gate (true, or per-head), linear_layer (what a
# `linear_attention` layer is), default_layer (the kind of all layers), one_block_a_layer (attention or an MLP),
# needs_key (a config without it is another model of the same type).

counted:
  - types: [aquila, baichuan, bitnet, chatglm, cohere, deepseek, ernie4_5, exaone, flex_olmo, glm, glm4, glm4v,
      granite, granitemoe, granitemoeshared, helium, hunyuan_v1_dense, hyperclovax, internlm, internlm2, internlm3,
      iquestcoder, llama, mellum, minicpm, minicpm3, minimax_m2, ministral, ministral3, mistral, mixtral,
      olmo, olmo2, olmoe, palm, phi3, phi3_v, phi4_multimodal, phi4mm, phimoe, qwen, seed_oss, solar_open, stablelm,
      youtu, bailing_moe, bailing_moe_v2, deepseek_v2, deepseek_v3, deepseek_v32, glm_moe_dsa, glm4_moe,
      glm4_moe_lite, glm4v_moe, kimi_k2, sarvam_mla, sarvam_moe, axk1, ernie4_5_moe, granite_swa, granitemoe_swa,
      minimax_m3, minimax_m3_vl, hy_v3, dots1, dbrx]
  - types: [apertus, apertus1p5, arcee, bloom, codegen, gpt, gpt-sw3, gpt2, gpt_neo, gpt_neox, gptj, jais2, mpt, nanochat,
      nemotron, opt, persimmon, phi, starcoder2]
    plain_mlp: true
  - types: [falcon, gpt_bigcode]
    plain_mlp: true
    multi_query: true
  # A multimodal config often lists only what differs from its language model's defaults.
  - types: [llama]
    num_hidden_layers: 32
    hidden_size: 4096
    num_attention_heads: 32
    intermediate_size: 11008
    vocab_size: 32000
  - types: [mistral]
    num_hidden_layers: 32
    hidden_size: 4096
    num_attention_heads: 32
    num_key_value_heads: 8
    intermediate_size: 14336
    vocab_size: 32000
    sliding_window: 4096
  - types: [mimo, qwen2, qwen2_vl, qwen2_5_vl, qwen2_5_omni, qwen2_moe, qwen3, qwen3_moe, qwen3_vl, qwen3_vl_moe,
      qwen3_omni_moe, smollm3]
    use_sliding_window: false
  - types: [qwen3, qwen3_vl, ernie4_5, glm, glm4, minimax_m2, seed_oss, solar_open, ministral3, hy_v3]
    head_dim: 128
  - types: [qwen3_next, qwen3_5, qwen3_5_moe, qwen4, qwen4_moe]
    attn_output_gate: true
    head_dim: 256
    full_attention_interval: 4
    linear_layer: delta_net
  - types: [olmo_hybrid]
    full_attention_interval: 4
    linear_layer: delta_net
  - types: [olmo3, cohere2, exaone4, exaone_moe, cwm]
    sliding_window_pattern: 4
  - types: [gpt_oss]
    head_dim: 64
    sliding_window: 128
    sliding_window_pattern: 2
  - types: [gemma, gemma2, vaultgemma, gemma3, gemma3n, gemma4, gemma4_unified]
    head_dim: 256
  - types: [gemma2, vaultgemma]
    sliding_window: 4096
    sliding_window_pattern: 2
  - types: [gemma3]
    num_attention_heads: 8
    num_key_value_heads: 4
    vocab_size: 262208
    sliding_window: 4096
    sliding_window_pattern: 6
  - types: [gemma3n]
    sliding_window_pattern: 5
  - types: [gemma4, gemma4_unified]
    sliding_window_pattern: 6
    global_head_dim: 512
  - types: [llama4]
    head_dim: 128
    num_shared_experts: 1
    attention_chunk_size: 8192
    no_rope_layer_interval: 4
  - types: [hunyuan_v1_moe]
    num_shared_experts: 1
  - types: [hy_v3, glm4_moe_lite]
    first_k_dense_replace: 1
  - types: [afmoe]
    attn_output_gate: true
    sliding_window_pattern: 4
  - types: [beam, hy_v4, minicpm5_moe]
    attn_output_gate: true
  - types: [laguna]
    attn_output_gate: per-head
  - types: [mimo_v2_flash]
    sliding_kv_heads_ratio: 2
  - types: [kimi_linear]
    linear_layer: kimi_delta
  - types: [bailing_hybrid]
    linear_layer: kimi_delta
    needs_key: short_conv_kernel_size  # Ling 2.5 has this type too, with another linear attention
    no_kda_lora: true
    attn_output_gate: per-head
  - types: [minimax, minimax_m1, minimax_text_01]
    linear_layer: lightning
  - types: [deepseek_v4, deepseek_ref]
    default_layer: compressed_attention
  - types: [nemotron_h]
    plain_mlp: true
    one_block_a_layer: true
    linear_layer: mamba
  - types: [granitemoehybrid]
    linear_layer: mamba
    default_layer: mamba
  - types: [falcon_h1]
    default_layer: attention_and_mamba
  - types: [lfm2, lfm2_moe]

# Types whose keys all look standard, and the part of the model that they do not show.
refused:
  gemma4_assistant: layers that work on another model's cache
  gemma4_unified_assistant: layers that work on another model's cache
  longcat_flash: experts that do no work, which the router chooses token by token
