"""The extractor in plain NumPy, a frame at a time: read this to learn what each of the 247 columns is."""

import numpy as np
from scipy.linalg import solve_toeplitz

SILENCE = 1e-12  # mean square
FLOOR = 1e-10  # of a frame's power
ORDER = 12


def decibels(power):
    return 10 * np.log10(power)


def periodogram(samples, window, rate):
    """Each bin's frequency and power. The powers sum to the mean square."""
    size = 2 ** int(np.ceil(np.log2(len(window))))
    power = np.abs(np.fft.rfft(samples * window, size)) ** 2 / (size * np.sum(window**2))
    power[1:-1] *= 2
    return np.fft.rfftfreq(size, 1 / rate), power


def triangles(hertz, lows, centres, highs):
    return np.array([np.interp(hertz, corners, [0, 1, 0]) for corners in zip(lows, centres, highs, strict=True)])


def is_relevant(hertz, settings):
    return (settings.relevant_low <= hertz) & (hertz <= settings.relevant_high)


def autocorrelation(share, lags):
    return np.fft.fft(share, 2 * (len(share) - 1)).real[:lags]


def resonances(share, rate):
    """Frequency and bandwidth of the linear predictor's narrow poles, lowest first, with close neighbours merged."""
    lags = autocorrelation(share, ORDER + 1)
    lags[0] *= 1 + 1e-6
    roots = np.roots([1, *-solve_toeplitz(lags[:-1], lags[1:])])
    roots = roots[roots.imag > 1e-3]
    kept = []
    for hertz, width in sorted(
        zip(np.angle(roots) * rate / (2 * np.pi), -np.log(abs(roots)) * rate / np.pi, strict=True)
    ):
        if hertz <= 90 or width > 400:
            continue
        width = max(width, 0.01)
        if kept and hertz - kept[-1][0] < 100:
            lower, its_width = kept.pop()
            hertz, width = np.average([lower, hertz], weights=[width, its_width]), min(width, its_width)
        kept.append((hertz, width))
    return np.reshape(kept, (-1, 2)).T


def peak_features(formants, share, bin_hz, earlier):
    """Features 12 to 16, and the peaks' amplitudes, which are the next frame's `earlier`."""
    if not len(formants):
        return np.zeros(5), formants
    nearest = (formants / bin_hz + 0.5).astype(int)
    heights = np.sqrt([2 * share[max(k - 3, 0) : k + 4].sum() for k in nearest])
    strong = heights >= heights.max() * 10 ** (-30 / 20)
    hertz, heights = formants[strong], heights[strong]
    centroid = np.average(hertz, weights=heights)
    smoothed = [heights[max(i - 1, 0) : i + 2].mean() for i in range(len(heights))]
    deviation = np.abs(np.log(heights / smoothed)).mean()
    spread = np.sqrt(np.average((hertz - centroid) ** 2, weights=heights**2)) / centroid
    now, before = heights[: len(earlier)], earlier[: len(heights)]
    variation = 1 - now @ before / np.sqrt((now @ now) * (before @ before)) if len(before) else 0
    return [hertz[0], centroid, deviation, spread, variation], heights


def harmonicity(share, window, octaves, rate):
    """Features 17 and 18."""
    shortest, longest = int(0.0002 * rate), round(0.008 * rate)
    taper = np.correlate(window, window, "full")[len(window) - 1 :][: longest + 2]
    lags = autocorrelation(share, longest + 2) * taper[0] / taper
    lag = np.arange(shortest, longest + 1)
    before, here, after = lags[lag - 1], lags[lag], lags[lag + 1]
    shift = (after - before) / np.maximum(4 * here - 2 * (before + after), 1e-9)  # to the top of a parabola
    heights = np.where((here > before) & (here >= after), here + (after - before) * shift / 4, 0)
    best = max(heights.max(), 0)
    delay = next(iter((lag + shift)[heights > 0.97 * best]), 0)
    ratio = min(best, 1)
    combed = share * (1 + ratio**2 - 2 * ratio * np.cos(np.linspace(0, np.pi, len(share)) * delay))
    combed_above, given_above = (np.cumsum(power[::-1])[::-1] + 1e-3 for power in (combed, share))
    return ratio, max(octaves[combed_above < given_above / 2], default=octaves[0])


def quarter_features(samples, settings):
    """The relevant power of each 2.5 ms of the middle hop, and how each of 14 bands' power is shared among them."""
    hop, window = settings.hop, np.hanning(settings.rate // 250 + 2)[1:-1]
    starts = [hop + (2 * quarter + 1) * hop // 8 - len(window) // 2 for quarter in range(4)]
    spectra = [periodogram(samples[start : start + len(window)], window, settings.rate) for start in starts]
    hertz, power = spectra[0][0], np.transpose([power for _, power in spectra])
    centres = settings.band_edges[1:-1].reshape(14, 4).mean(axis=1)
    reach = np.maximum(np.gradient(centres), 250)
    bands = triangles(hertz, centres - reach, centres, centres + reach) @ power + SILENCE / 100
    quarters = decibels(np.maximum(power[is_relevant(hertz, settings)].sum(axis=0), SILENCE))
    return quarters, decibels(bands / bands.mean(axis=1, keepdims=True) + 0.01).ravel()


def extract(signal, settings):
    hop, rate, edges = settings.hop, settings.rate, settings.band_edges
    padded, window = np.pad(signal.astype(float), (hop, 2 * hop)), np.hamming(3 * hop)
    rows, heights, mean_power, mean_envelope = [], [], 0, 0
    for count, start in enumerate(range(0, len(signal), hop), 1):
        samples = padded[start : start + 3 * hop]
        hertz, power = periodogram(samples, window, rate)
        share = power / power.sum() if power.sum() >= SILENCE else np.full(len(power), 1 / len(power))
        total = decibels(max(power.sum(), SILENCE))

        band = share[is_relevant(hertz, settings)]
        band = band + FLOOR / len(band)
        relevant = total + decibels(band.sum())
        octaves = np.log2(np.where(hertz < 62.5, 31.25, hertz) / 1000)
        centroid = share @ octaves
        dispersion = np.sqrt(share @ (octaves - centroid) ** 2)
        flatness = np.exp(np.log(band).mean()) / band.mean()

        formants, widths = resonances(share, rate)
        peaks, heights = peak_features(formants, share, hertz[1], heights)
        envelope = total + decibels(triangles(hertz, edges[:-2], edges[1:-1], edges[2:]) @ share + FLOOR)
        quarters, pulses = quarter_features(samples, settings)

        # Running means over about the last second.
        mean_power += (10 ** (relevant / 10) - mean_power) / min(count, 100)
        mean_envelope += (envelope - mean_envelope) / min(count, 100)
        rows.append(
            [
                *(total, relevant, centroid, dispersion, flatness),
                *np.pad(formants, (0, 3))[:3],
                *np.pad(widths, (0, 3))[:3],
                *peaks,
                *harmonicity(share, window, octaves, rate),
                *envelope,
                *quarters,
                max(relevant - decibels(mean_power), -60),
                *np.clip(envelope - decibels(mean_power), -60, 40),
                *np.clip(envelope - mean_envelope, -40, 40),
                *pulses,
            ]
        )
    return np.array(rows)
