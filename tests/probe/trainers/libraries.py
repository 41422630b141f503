"""Trainers on Lightning, Hugging Face's Trainer and DeepSpeed: python libraries.py NAME"""

import subprocess
import sys
import time

import torch
from common import STEPS, VOCABULARY, Model, batch, join, main


def lightning(truth):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, inputs, index):
            loss = self.model(**inputs)
            truth.add(loss, **inputs)
            time.sleep(0.025)
            return loss

        def on_train_batch_end(self, outputs, inputs, index):
            if index % 2:
                truth.step()

        def validation_step(self, inputs, index):
            truth.has_evaluated = True
            time.sleep(0.1)
            return self.model(**inputs)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr=0.01)

    loaders = [torch.utils.data.DataLoader([*map(batch, range(n))], batch_size=None) for n in (STEPS, 2)]
    trainer = lightning.Trainer(max_epochs=2, accumulate_grad_batches=2, accelerator="cpu", logger=False)
    trainer.fit(Module(), *loaders)


def lora(truth):
    import peft
    import transformers

    class Trainer(transformers.Trainer):
        def training_step(self, model, inputs, *rest):
            loss = super().training_step(model, inputs, *rest)
            truth.add(2 * loss, **inputs)
            time.sleep(0.025)
            return loss

        def prediction_step(self, *arguments, **keywords):
            truth.has_evaluated = True
            time.sleep(0.2)
            return super().prediction_step(*arguments, **keywords)

    class Steps(transformers.TrainerCallback):
        def on_optimizer_step(self, *_, **__):
            truth.step()

    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    model = peft.get_peft_model(
        transformers.LlamaForCausalLM(config), peft.LoraConfig(r=4, task_type="CAUSAL_LM")
    )
    arguments = transformers.TrainingArguments(
        "out",
        max_steps=STEPS,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        eval_strategy="steps",
        eval_steps=4,
        bf16=True,
        use_cpu=True,
        remove_unused_columns=False,
    )

    def collate(seeds):
        return {**batch(seeds[0]), "labels": batch(seeds[0])["input_ids"]}

    Trainer(model, arguments, collate, list(range(2 * STEPS)), [0], callbacks=[Steps()]).train()


def pickled(truth):
    """Saves a model of the script's own class, as MLflow does, and calls it where there is no probe."""
    import cloudpickle

    class Own(torch.nn.Linear):
        pass

    model = Own(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(3):
        model(torch.ones(4, 2)).sum().backward()
        optimizer.step()
    load = "import pickle, sys, torch; print(pickle.load(sys.stdin.buffer)(torch.ones(4, 2)).shape)"
    subprocess.run([sys.executable, "-I", "-c", load], input=cloudpickle.dumps(model), check=True)


def zero(truth, stage):
    import deepspeed

    rank, model = join(), Model()
    groups = [{"params": [each for each in model.parameters() if each.dim() == dim]} for dim in (1, 2)]
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 2,
        "zero_optimization": {"stage": int(stage), "reduce_bucket_size": 5000, "allgather_bucket_size": 5000},
    }
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups), config=config)[0]
    for index in range(2 * STEPS):
        inputs = batch(100 * rank + index)
        loss = engine(**inputs)
        truth.add(loss, **inputs)
        engine.backward(loss)
        engine.step()
        if index % 2:
            truth.step()


if __name__ == "__main__":
    main(globals())
