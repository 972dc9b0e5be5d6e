"""The script `examples/toys.py`."""

import runpy

from helpers.paths import CHECKOUT
from PIL import Image


def test_both_toy_datasets_are_learned_under_every_weighting_and_plotted(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["toys.py", str(tmp_path / "plots")])
    runpy.run_path(str(CHECKOUT / "examples" / "toys.py"), run_name="__main__")
    accuracies = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(accuracies) == 8
    assert min(accuracies[:4]) > 0.88  # the best linear classifier scores 0.925 on these Gaussians
    assert min(accuracies[4:]) > 0.93  # and below 0.9 on the half-moons
    for name in ("gaussians.png", "moons.png"):
        with Image.open(tmp_path / "plots" / name) as plot:
            assert len(plot.getcolors(10**6)) > 100
