"""Discrete left-to-right hidden Markov models, one a class, over an LBG codebook."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from hmmlearn.hmm import CategoricalHMM
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2, vq

from station.training.recipes.framewise.sounds import NOISE, Classes, Frames, balanced_sample, runs

STATES, CODES = 5, 256
MOST_RUNS = 40

# It warns of more parameters than frames, which the priors are there for.
logging.getLogger("hmmlearn").setLevel(logging.ERROR)


def lbg_codebook(frames: Frames, size: int = CODES) -> Frames:
    """Linde, Buzo and Gray: split the codes and refine them by k-means, until there are `size` or no more will part.

    A code left without frames is dropped, as it would catch new frames about which no chain has learnt anything.
    """
    codebook, counts = frames.mean(axis=0, keepdims=True), np.array([len(frames)])
    nudge = 0.01 * frames.std(axis=0)
    for _ in range(size.bit_length() + 2):
        if len(codebook) < size:
            fullest = np.argsort(-counts)[: size - len(codebook)]
            codebook[fullest] -= nudge
            split = np.vstack([codebook, codebook[fullest] + 2 * nudge])
            with warnings.catch_warnings(action="ignore"):
                codebook = kmeans2(frames, split, iter=6, minit="matrix")[0]
            used, counts = np.unique(vq(frames, codebook)[0], return_counts=True)
            codebook = codebook[used]
    return codebook


def fit_chain(examples: Sequence[NDArray[np.integer]], codes: int = CODES) -> CategoricalHMM:
    """Baum-Welch from examples cut into five equal parts. A state stays, steps on, or skips one."""
    chain = CategoricalHMM(
        STATES,
        transmat_prior=1.01,
        emissionprob_prior=1.05,
        n_features=codes,
        n_iter=15,
        params="te",
        init_params="",
        implementation="scaling",
    )
    steps = 4 * np.eye(STATES) + np.eye(STATES, k=1) + 0.2 * np.eye(STATES, k=2)
    seen = np.full((STATES, codes), 0.05)
    for example in examples:
        np.add.at(seen, (np.arange(len(example)) * STATES // len(example), example), 1)
    chain.startprob_ = np.eye(STATES)[0]
    chain.transmat_, chain.emissionprob_ = (counts / counts.sum(axis=1, keepdims=True) for counts in (steps, seen))
    return chain.fit(np.concatenate(examples)[:, None], [len(example) for example in examples])


def log_likelihoods(chain: CategoricalHMM, segments: NDArray[np.integer]) -> NDArray[np.float64]:
    """The forward algorithm on all segments [segments, length] at once, where hmmlearn would take a call for each."""
    total, forward = np.zeros(len(segments)), chain.startprob_[:, None]
    for codes in segments.T:
        forward = forward * chain.emissionprob_[:, codes]
        likelihood = forward.sum(axis=0)
        total += np.log(likelihood)
        forward = chain.transmat_.T @ (forward / likelihood)
    return total


def mean_region_length(classes: Sequence[Classes]) -> int:
    return round(np.mean([run.stop - run.start for kinds in classes for run in runs(kinds != NOISE)]))


@dataclass(frozen=True)
class MarkovClassifier:
    """Classifies the whole sound (HMM-F), pieces of the mean ROI length (HMM-ROI), or a sliding window (HMM-SW)."""

    method: str
    length: int
    codebook: Frames
    chains: dict[int, CategoricalHMM]

    @classmethod
    def fit(
        cls, method: str, window: int, sequences: Sequence[Frames], classes: Sequence[Classes], most: int, seed: int = 0
    ) -> "MarkovClassifier":
        targets = np.concatenate(classes)
        codebook = lbg_codebook(np.concatenate(sequences)[balanced_sample(targets, 2 * most, seed)])
        coded = [vq(frames, codebook)[0] for frames in sequences]
        chains, rng = {}, np.random.default_rng(seed)
        # The whole sound is known to hold a call, and would mostly be called noise.
        for kind in sorted(set(targets.tolist()) - ({NOISE} if method == "HMM-F" else set())):
            examples = [codes[run] for codes, kinds in zip(coded, classes, strict=True) for run in runs(kinds == kind)]
            chains[kind] = fit_chain([examples[index] for index in rng.permutation(len(examples))[:MOST_RUNS]])
        return cls(method, mean_region_length(classes) if method == "HMM-ROI" else window, codebook, chains)

    def __call__(self, sequences: Sequence[Frames]) -> list[Classes]:
        found = []
        for frames in sequences:
            codes = vq(frames, self.codebook)[0]
            if self.method == "HMM-F":
                scores = [[chain.score(codes[:, None])] for chain in self.chains.values()]
            else:
                length = min(self.length, len(codes))
                segments = sliding_window_view(codes, length)[:: 1 if self.method == "HMM-SW" else length]
                scores = [log_likelihoods(chain, segments).tolist() for chain in self.chains.values()]
            found.append(np.array(list(self.chains))[np.argmax(scores, axis=0)])
        return found
