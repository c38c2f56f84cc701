"""What guards and audits cost. Each is timed itself, since 1% is lost in the noise between two runs."""

import statistics
from pathlib import Path

from .language_model import WEFT_WARM_UP, WeftModel
from .process import launch
from .results import Sample
from .weft import train


class HealthCost(WeftModel):
    """The percentage that they add to an update, with audits at the default interval."""

    def guard_bench(self) -> Path:
        return self.settings.weft.parents[1] / "tests/bin/guard_bench"

    def missing(self) -> str:
        return "" if self.guard_bench().exists() else f"needs {self.guard_bench()}"

    def run(self) -> Sample:
        cores = self.settings.cores
        usage = launch([self.settings.weft, "train", "--help", "audit-interval"], cores)
        interval = int(usage.last(r"(?s)--audit-interval.*?\[(\d+)\]"))
        training = train(self.settings, [*self.command(), "--audit-interval=1"], WEFT_WARM_UP + self.model.updates)
        audits = training.audits[WEFT_WARM_UP:]
        updates = [whole - audit for (_, whole), audit in zip(training.updates[WEFT_WARM_UP:], audits, strict=True)]
        passes = statistics.median(audit / update for audit, update in zip(audits, updates, strict=True))

        parameters = training.process.last(r"([\d,]+) parameters").replace(",", "")
        timing = launch([self.guard_bench(), parameters, str(self.ranks * self.threads)], cores)
        guards = 100 * float(timing.last(r"checksums add (\S+) s")) / statistics.median(updates)
        audited = 100 * passes / interval
        remark = f"guards {guards:.2f} + audits {audited:.2f} (one takes {passes:.2f} updates, every {interval})"
        return Sample([guards + audited], peak_bytes=0, remark=remark)
