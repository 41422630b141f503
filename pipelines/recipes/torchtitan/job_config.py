"""torchtitan's settings, as Python. The values come from the environment: see torchtitan.yaml."""

import importlib
import os

from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.data import (
    ConcatThenSplitPackingConfig,
    GrainDataLoader,
    IndexedJsonlSource,
    SingleDatasetConfig,
)
from torchtitan.components.data.text_datasets import TextProcessor
from torchtitan.components.loss import ChunkedLossWrapper, CrossEntropyLoss
from torchtitan.components.optim import AdamW, LRSchedulersContainer, Optim, OptimizersContainer
from torchtitan.config import TrainingConfig
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models.common.config_utils import decoder_vocab_size
from torchtitan.observability.metrics import MetricsProcessor
from torchtitan.trainer import Trainer
from torchtitan_recipes.data import c4_document_capacity

env = os.environ


def pretrain() -> Trainer.Config:
    seq_len, steps = int(env["SEQ_LEN"]), int(env["STEPS"])
    tokens = int(env["MBS"]) * seq_len
    parallelism = ParallelismConfig(tensor_parallel_degree=int(env["TP"]))  # FSDP spans the other devices
    family = importlib.import_module(f"torchtitan.models.{env['FAMILY']}")
    attention = {"attn_backend": env["ATTENTION"]} if env["ATTENTION"] else {}
    model = family.build_model_config(env["FLAVOR"], seq_len=seq_len, parallelism=parallelism, **attention)
    documents = SingleDatasetConfig(
        source=IndexedJsonlSource.Config(patterns=(f"{env['DATA']}/*.jsonl",)),
        processor=TextProcessor.Config(),
        post_filters=(lambda sample: sample is not None,),
    )
    return Trainer.Config(
        model=model,
        hf_assets_path=env["MODEL"],
        dump_folder=env["OUTPUT_DIR"],
        parallelism=parallelism,
        loss=ChunkedLossWrapper.Config(
            loss_fn=CrossEntropyLoss.Config(global_vocab_size=decoder_vocab_size(model))
        ),
        optim=Optim.Config(
            optimizer=OptimizersContainer.Config(
                optimizers=[AdamW.Config(pattern=".*", lr=float(env["LR"]))]
            ),
            lr_scheduler=LRSchedulersContainer.Config(warmup_steps=steps // 10),
        ),
        training=TrainingConfig(
            num_tokens_per_microbatch_per_dp_rank=tokens, max_context_length=seq_len, steps=steps
        ),
        dataloader=GrainDataLoader.Config(
            dataset=ConcatThenSplitPackingConfig(dataset=documents),
            max_num_documents=c4_document_capacity(tokens),
        ),
        metrics=MetricsProcessor.Config(log_freq=1),
        # torchtitan resumes by itself from the newest complete checkpoint in this folder.
        checkpointer=CheckpointManager.Config(
            folder=env["CHECKPOINT_DIR"], interval=int(env["CHECKPOINT_EVERY"]), keep_latest_k=2
        ),
    )
