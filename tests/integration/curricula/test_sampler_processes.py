"""`deepcurl.CurriculumSampler` with worker processes, and in a new interpreter."""

import subprocess
import sys

import numpy as np
from torch.utils.data import DataLoader

from deepcurl import CurriculumSampler


def build_sampler():
    return CurriculumSampler(np.random.default_rng(0).permutation(60) / 60, steps=20, batch_size=4)


def test_steps_done_sets_the_resume_step_when_workers_prefetch():
    interrupted, resumed = build_sampler(), build_sampler()
    next(iter(DataLoader(range(60), batch_sampler=interrupted, num_workers=1)))
    resumed.load_state_dict(interrupted.state_dict(steps_done=1))
    assert interrupted.state_dict()["step"] > 1 and list(resumed) == list(build_sampler())[1:]


def test_the_sampler_does_not_import_torch():
    script = "import sys, deepcurl; list(deepcurl.CurriculumSampler([1, 2], 1, 1)); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
