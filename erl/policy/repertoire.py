"""`archive.safetensors`: the elites of a run that kept many behaviours. See docs/formats.md."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike

from erl.errors import ErlError
from erl.evolution.archive import nearest_row
from erl.nets.team import TeamNetwork
from erl.play import Normaliser, Player
from erl.storage import load_described, save_described

FORMAT = 1
NAME = "archive.safetensors"


@dataclass(frozen=True)
class Repertoire:
    """K elites of the first side, whose behaviours have n numbers."""

    genomes: np.ndarray  # [K, D]
    fitness: np.ndarray  # [K]
    behaviors: np.ndarray  # [K, n]
    test_fitness: np.ndarray
    test_behaviors: np.ndarray
    """These two are of one fresh episode each, or NaN."""
    bounds: np.ndarray  # [2, n]
    encoder: np.ndarray
    scales: np.ndarray
    """These two are what all the genomes see through."""

    def player(self, row: int, like: Player) -> Player:
        """A genome that is longer than that of `like` ends with its own encoder."""
        return Player(like.genome, self.encoder, Normaliser(*self.scales)).with_weights(self.genomes[row])

    def save(self, folder: Path) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in vars(self).items()}
        save_described(folder / NAME, arrays, {"format": FORMAT})


def read_repertoire(path: Path) -> Repertoire:
    if not path.is_file():
        raise ErlError(
            f"there is no {path}, so no behavior can be chosen. A run with --config map-elites writes it as it ends."
        )
    try:
        return Repertoire(**load_described(path, FORMAT)[0])
    except ErlError:
        raise
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise ErlError(f"{path} is damaged, or is not an erl archive ({error}). Copy it again from its run.") from None


def load_elite(network: TeamNetwork, run: Path, behavior: ArrayLike) -> None:
    """Give the network the weights of the nearest elite. `run` is a run's folder, or the policy file in one."""
    path = (run if run.is_dir() else run.parent) / NAME
    repertoire = read_repertoire(path)
    own = network.player(0)
    elite = repertoire.player(nearest_row(repertoire.behaviors, repertoire.bounds, behavior), like=own)
    theirs, ours = ([np.shape(p.genome), np.shape(p.encoder), np.shape(p.normaliser)] for p in (elite, own))
    if theirs != ours:
        raise ErlError(f"the elites in {path} don't fit the policy beside it. Copy both from the same run.")
    network.load(0, elite)
