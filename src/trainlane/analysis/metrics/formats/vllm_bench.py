"""The results of vLLM's and SGLang's benchmarks: `Output token throughput (tok/s):   1600.00`."""

from trainlane.analysis.log_file import LINE_BYTES, lines_with, plain
from trainlane.analysis.metrics.parser import LogParser, metric_name, numbers_in, pattern

_BANNER = b" Benchmark Result ="
_ROW = pattern(rb"([A-Z][\w .()/%-]{1,60}): {1,60}<number>\s*$")
_END = b"=" * 40
_RENAMED = {
    "request_throughput_req_s": "requests_per_s",
    "request_goodput_req_s": "good_requests_per_s",
    "input_token_throughput_tok_s": "input_tokens_per_s",
    "output_token_throughput_tok_s": "output_tokens_per_s",
    "peak_output_token_throughput_tok_s": "peak_output_tokens_per_s",
    "total_token_throughput_tok_s": "total_tokens_per_s",
}
# `vllm bench throughput` prints one line.
_OFFLINE = {
    "requests_per_s": pattern(rb"Throughput: <number> requests/s"),
    "total_tokens_per_s": pattern(rb"requests/s, <number> (?:total )?tokens/s"),
    "output_tokens_per_s": pattern(rb", <number> output tokens/s"),
}
_LATENCY = pattern(rb"(Avg|\d\d% percentile) latency: <number> seconds")  # `vllm bench latency`


class VllmBenchParser(LogParser):
    def __init__(self) -> None:
        super().__init__()
        self._in_result = False

    def feed(self, block: bytes) -> None:
        if self._in_result or _BANNER in block:
            for line in plain(block).split(b"\n"):
                self._read_result(line[:LINE_BYTES])
        for line in lines_with(block, b" requests/s, "):
            if None not in list((rates := numbers_in(line, _OFFLINE)).values())[:2]:
                self.add_result({name: rate for name, rate in rates.items() if rate is not None})
        for line in lines_with(block, b" latency: "):
            if found := _LATENCY.search(line):
                which = "mean" if found[1] == b"Avg" else f"p{found[1][:2].decode()}"
                self.add_result({f"{which}_latency_s": float(found[2])})

    def _read_result(self, line: bytes) -> None:
        if _BANNER in line:
            self._in_result = True
            if self.records.facts:
                self.records.facts.clear()
                self.records.notes[:] = ["the log has several benchmark results, and the last one counts"]
        elif _END in line:
            self._in_result = False
        elif self._in_result and (row := _ROW.search(line[-200:])):
            name = metric_name(row[1]).replace("e2e_latency", "e2el")  # SGLang's words, and vLLM's
            if name != "traffic_request_rate":  # a setting, which is `inf` by default
                self.add_result({_RENAMED.get(name, name): float(row[2])})


PARSER = VllmBenchParser
