"""Gaussian series whose autocorrelation sums to 1 over all lags, with one row for each unit of time.

The first twelve have the kernels of the ACID drill (github.com/molmod/acid). The rest belong to none of the
families that mdreduce fits.
"""

import numpy as np
from scipy import fft
from scipy.special import gamma


def white(area):
    return lambda t: area * (t == 0)


def exponential(area, time):
    return lambda t: area / (2 * time) * np.exp(-t / time)


def oscillator(area, frequency, quality):
    omega = 2 * np.pi * frequency
    # The offset parts the two roots at critical damping.
    a, b = np.roots([1, omega / (quality + 1e-7), omega**2]).astype(complex)
    return lambda t: area * omega * quality / 2 * ((b * np.exp(a * t) - a * np.exp(b * t)) / (b - a)).real


def tail(area, time):
    return lambda t: area / (4 * time) * (1 + t / time) ** -1.5


def stretched(area, time, power):
    return lambda t: area / (2 * time * gamma(1 + 1 / power)) * np.exp(-((t / time) ** power))


def ringing(variance, time, frequency):
    """A velocity in a cage, whose autocorrelation has no area."""
    rate, omega = 1 / time, 2 * np.pi * frequency
    return lambda t: variance * np.exp(-rate * t) * (np.cos(omega * t) - rate / omega * np.sin(omega * t))


SHORT_MEMORY = {
    "exp1p": [exponential(1, 5)],
    "exp1w": [exponential(0.9, 5), white(0.1)],
    "exp2": [exponential(0.5, 2), exponential(0.5, 5)],
    "sho1pcrit": [oscillator(1, 0.04, 0.5)],
    "sho1punder": [oscillator(1, 0.03, 1.4)],
    "sho1wcrit": [oscillator(0.9, 0.04, 0.5), white(0.1)],
    "sho1wunder": [oscillator(0.9, 0.03, 1.4), white(0.1)],
    "sho2crit": [oscillator(0.8, 0.04, 0.5), oscillator(0.2, 0.35, 0.1)],
    "sho2under": [oscillator(0.8, 0.03, 1.4), oscillator(0.2, 0.35, 0.1)],
}
TAILS = {
    "pow1p": [tail(1, 2)],
    "pow1w": [tail(0.9, 2), white(0.1)],
    "pow1exp": [tail(0.2, 5), exponential(0.8, 2)],
}
OTHERS = {
    "gaussian": [stretched(1, 8, 2)],
    "stretched": [stretched(1, 4, 0.6)],
    "two_step": [stretched(0.3, 3, 2), stretched(0.7, 20, 0.7), ringing(0.05, 6, 0.15)],
    "caged": [stretched(1, 6, 2), ringing(0.15, 10, 0.025), ringing(0.1, 6, 0.07)],
}


def sample(terms, series, rows, seed):
    """(series, rows), by circulant embedding."""
    length = 4 * rows
    lag = np.minimum(np.arange(length), length - np.arange(length))
    spectrum = np.maximum(fft.rfft(sum(term(lag) for term in terms)).real, 0)
    noise = np.random.default_rng(seed).normal(size=(series, length))
    return fft.irfft(fft.rfft(noise) * np.sqrt(spectrum))[:, :rows]
