"""MMEngine's logger has MMCV's fields, after `Epoch(train) [1][5/6]` or `Iter(train) [ 50/80000]`."""

from trainlane.analysis.metrics.formats import mmcv
from trainlane.analysis.metrics.parser import pattern


class MmEngineParser(mmcv.MmcvParser):
    counter = pattern(
        rb"(?:Epoch\(train\) {0,12}\[ {0,12}<count>(?:/\d+)?\]"
        rb"|(?:Iter|Epoch)\(train\) {0,12})\[ {0,12}<count>/<count>\]"
    )


PARSER = MmEngineParser
