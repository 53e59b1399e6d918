"""Admission as a dispatcher would call it, without any job."""

import itertools

from contrun.gpu import probe
from contrun.scheduler.local.admission import Admission, Running, Waiting
from contrun.spec.model import Gpus, Spec
from tests.rig.polling import eventually


class Dispatcher:
    """Keeps the lists that a dispatcher would."""

    def __init__(self, folder, uuids):
        self.admission, self.uuids = Admission(folder), uuids
        self.waiting, self.running, self.refusals, self.reasons = {}, {}, {}, {}
        self.cautions = {}
        self._clock = itertools.count()

    def submit(self, run, count=1, *, cuda=None, avoid=(), spec=None, image=None, **gpus):
        spec = Spec(run, "true", gpus=Gpus(count, **gpus), **spec or {})
        self.waiting[run] = Waiting(run, run, spec, next(self._clock), cuda, avoid, image=image)

    def end(self, *runs):
        for run in runs:
            del self.running[run]

    def admit(self):
        """The runs that start, each with its cards' indices."""
        started = {}

        def decided():
            outcome = self.admission.admit(list(self.waiting.values()), list(self.running.values()))
            for run, gpus in outcome.grants.items():
                self.running[run] = Running(run, self.waiting.pop(run).spec, gpus)
                started[run] = [self.uuids.index(one) if one in self.uuids else one for one in gpus]
            for run, refusal in outcome.refusals.items():
                self.refusals[self.waiting.pop(run).id] = refusal
            self.reasons = outcome.reasons
            self.cautions |= outcome.cautions
            # On a loaded machine, NVML's first answer can take long enough to be reported missing.
            slow = any(probe.NO_ANSWER.message in reason for reason in self.reasons.values())
            return self.reasons.keys() == self.waiting.keys() and not slow

        eventually(decided)
        return started
