"""A simulated training as each format prints it."""

import json
from functools import partial

from tests.support.simulated_trainings import EPOCH_STEPS, EVALUATION_S, SAMPLES, TOKENS


class Lines:
    """A format that is a template. `t` is the mean time of the steps that a record covers."""

    def __init__(self, template, evaluation="Running the evaluation: done", head=""):
        self._template, self._evaluation, self._head = template, evaluation, head

    def begin(self, step):
        return self._head

    def record(self, covered):
        return self._template.format(**self.values(covered)) + "\n"

    def evaluation(self, step):
        return self._evaluation.format(n=step.number, seconds=EVALUATION_S) + "\n"

    def end(self, step):
        return ""

    def values(self, covered):
        step, t = covered[-1], sum(each.seconds for each in covered) / len(covered)
        counters = {"n": step.number, "n0": step.number - 1, "total": step.total, "last": step.total - 1}
        counters |= {"e": step.epoch, "e1": step.epoch + 1, "i": step.in_epoch, "size": EPOCH_STEPS}
        rates = {"ups": 1 / t, "sps": SAMPLES / t, "tps": TOKENS / t}
        return {
            "loss": step.loss,
            "json_loss": json.dumps(step.loss),
            "t": t,
            "ms": 1000 * t,
            **counters,
            **rates,
        }


class Paddle(Lines):
    """The interval after an evaluation includes it."""

    def __init__(self):
        super().__init__(
            "[INFO] - loss: {loss}, global_step: {n}, interval_runtime: {span:.4f}, "
            "interval_samples_per_second: {sps:.4f}, interval_steps_per_second: {ups:.4f}, epoch: 0.5",
            "[INFO] - eval_loss: 2.5, eval_runtime: {seconds}, epoch: 0.5",
        )
        self._evaluated = False

    def values(self, covered):
        span = sum(each.seconds for each in covered) + EVALUATION_S * (
            self._evaluated and not covered[0].is_first
        )
        self._evaluated, ups = covered[-1].evaluates, len(covered) / span
        return super().values(covered) | {"span": span, "ups": ups, "sps": SAMPLES * ups}


class Keras(Lines):
    """It prints the epoch's mean step time so far."""

    def __init__(self):
        super().__init__("{head}{i}/{size} [=====>....] - 9s {mean_ms:.0f}ms/step - loss: {loss}")
        self._times = []

    def values(self, covered):
        begins = covered[0].in_epoch == 1 or covered[0].is_first
        self._times = [*([] if begins else self._times), *(each.seconds for each in covered)]
        head = f"Epoch {covered[0].epoch + 1}/3\n" * begins
        return super().values(covered) | {
            "head": head,
            "mean_ms": 1000 * sum(self._times) / covered[-1].in_epoch,
        }


class Bar(Lines):
    """A tqdm bar for each epoch. Lightning's rate is the epoch's mean, and tqdm's own is smoothed."""

    def __init__(self, template, *, is_mean=False):
        super().__init__(template, "Validation: 100%|##| 9/9 [00:45<00:00, 5.00s/it]")
        self._is_mean, self._elapsed, self._count, self._smoothed = is_mean, 0, 0, 0

    def values(self, covered):
        values = super().values(covered)
        if covered[0].in_epoch == 1 or covered[0].is_first:
            self._elapsed, self._count, self._smoothed = 0, 0, values["t"]
        self._elapsed, self._count = self._elapsed + values["t"] * len(covered), self._count + len(covered)
        self._smoothed = 0.7 * self._smoothed + 0.3 * values["t"]
        rate = self._elapsed / self._count if self._is_mean else self._smoothed
        return values | {"clock": clock(self._elapsed), "rate": rate}


class Trainer:
    """Hugging Face's, which times a whole session with its evaluations."""

    def begin(self, step):
        self._elapsed, self._start = 0, step.number - 1
        return self._bar(0, step) + f"Continuing training from global step {self._start}\n" * (
            self._start > 0
        )

    def record(self, covered):
        step = covered[-1]
        self._elapsed += sum(each.seconds for each in covered)
        is_finite = step.loss == step.loss
        logs = {
            "loss": step.loss if is_finite else 0.0,
            "grad_norm": step.loss,
            "epoch": step.number / EPOCH_STEPS,
        }
        return f"{self._bar(step.number, step)}{logs}\n"

    def evaluation(self, step):
        self._elapsed += EVALUATION_S
        return f"{ {'eval_loss': 2.5, 'eval_runtime': EVALUATION_S, 'epoch': step.number / EPOCH_STEPS} }\n"

    def end(self, step):
        rate = (step.number - self._start) / self._elapsed
        totals = {"train_runtime": self._elapsed, "train_samples_per_second": round(SAMPLES * rate, 3)}
        return f"{totals | {'train_steps_per_second': round(rate, 3), 'train_loss': 2.0}}\n"

    def _bar(self, number, step):
        return f"\r 50%|#| {number}/{step.total} [{clock(self._elapsed)}<00:10,  1.00s/it]\n"


def clock(seconds):
    return f"{seconds // 60:02.0f}:{int(seconds % 60):02}"


def lines(*templates):
    return partial(Lines, *templates)


# A format's name, and after a comma its variant.
PRINTERS = {
    "trainlane": lines('{{"step": {n}, "loss": {json_loss}, "tokens_per_s": {tps}, "total_steps": {total}}}'),
    "trainlane, timed": lines(
        '{{"step": {n}, "loss": {loss}, "step_time_s": {t}}}', '{{"step": {n}, "eval_loss": 2}}'
    ),
    "trainlane, by epochs": lines('{{"epoch": {e}, "step": {i}, "loss": {loss}}}'),
    "trainlane, from two ranks": lines('{{"step": {n}, "loss": {loss}}}\n' * 2),
    "megatron": lines(
        " iteration {n}/ {total} | elapsed time per iteration (ms): {ms:.1f} | lm loss: {loss} |"
    ),
    "paddlenlp": Paddle,
    "mmengine": lines("Epoch(train) [{e1}][{i}/{size}]  eta: 0:10:00  time: {t:.4f}  loss: {loss}"),
    "mmcv": lines("Iter [{n}/{total}]\tlr: 1e-4, eta: 1:00:00, time: {t:.3f}, loss: {loss}"),
    "nemo": lines(
        "Training epoch {e}, iteration {n0}/{last} | global_step: {n0} | reduced_train_loss: {loss} | "
        "train_step_timing in s: {t:.3f}"
    ),
    "torchtitan": lines("step: {n}  loss: {loss}  memory: 9.00GiB(9.00%)  tps: {tps:,.0f}"),
    "verl": lines("step:{n} - train/loss:{loss} - perf/time_per_step:{t:.3f} - perf/throughput:{tps:.1f}"),
    "maxtext": lines("completed step: {n0}, seconds: {t:.3f}, Tokens/s/device: {tps:.3f}, loss: {loss}"),
    "fairseq": lines("epoch {e1}: {i} / {size} loss={loss}, wps={tps:.1f}, ups={ups:.4f}, num_updates={n}"),
    "keras": Keras,
    "ultralytics": partial(
        Bar, "  {e1}/3   3.1G    {loss}   9   640: 50%|#| {i}/{size} [{clock}<00:01, {rate:.2f}s/it]"
    ),
    "mindspore": lines("epoch: {e1} step: {i}, loss is {loss}\nper step time: {ms:.1f} ms"),
    "torch-imagenet": lines("Epoch: [{e}][{i}/{size}]\tTime {t:.3f} (9.000)\tLoss {loss} (9.0)"),
    "hf-trainer": Trainer,
    "mllog": lines(
        ':::MLLOG {{"key": "tracked_stats", "value": {{"train_loss": {json_loss}, "throughput": {sps}}}, '
        '"metadata": {{"step": {n}}}}}'
    ),
    "deepspeed": lines("steps: {n} loss: {loss} iter time (s): {t:.3f} samples/sec: {sps:.3f}"),
    "tqdm": partial(Bar, "Epoch {e}: 50%|#| {i}/{size} [{clock}<00:01, {rate:.2f}s/it, loss={loss}]"),
    "tqdm, Lightning's": partial(
        Bar,
        "Epoch {e}: 50%|#| {i}/{size} [{clock}<00:01, {rate:.2f}s/it, v_num=0, loss={loss}]",
        is_mean=True,
    ),
    "generic": lines("iter {n0}: loss {loss}, time {ms:.2f}ms", "step {n}: val loss 2.5"),
    "generic, by epochs": lines("Epoch [{e1}/3], Step [{i}/{size}], Loss: {loss}"),
    "patterns": lines("at {n} we have {loss}"),
}
PATTERNS = {"step": r"at (\d+)", "loss": r"we have (\S+)"}
