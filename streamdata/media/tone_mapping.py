"""From HDR to the ordinary 8-bit RGB that models are trained on.

Light is measured against the diffuse white of ITU-R BT.2408. Darker tones keep their level, and
highlights up to the usual peak are pressed into what is left.
"""

import functools

import cv2
import numpy as np

from streamdata.media.looks import HLG

_WHITE_NITS, _PEAK_NITS, _KNEE = 203, 1000, 0.5
_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]], np.float32)
_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def tone_mapped(signal: np.ndarray, transfer: int, *, grey: bool) -> np.ndarray:
    """uint8 BT.709 from uint16 `[H, W, 3]` in BT.2020."""
    light = _light(transfer).take(signal)
    if transfer == HLG:  # Its signal is the scene's light, which a display gives more contrast.
        light *= (cv2.transform(light, _LUMINANCE) ** 0.2)[..., None]
    light = np.maximum(cv2.transform(light, _TO_BT709), 0)
    # All three channels get one gain, so that a highlight keeps its hue.
    brightest = np.maximum(functools.reduce(np.maximum, np.moveaxis(light, 2, 0)), _KNEE)
    over = brightest - _KNEE
    bend = 1 / (1 - _KNEE) - 1 / (_PEAK_NITS / _WHITE_NITS - _KNEE)
    light *= (np.minimum(_KNEE + over / (1 + bend * over), 1) / brightest)[..., None]
    image = cv2.convertScaleAbs(light ** np.float32(1 / 2.4), alpha=255)
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if grey else image


@functools.cache
def _light(transfer: int) -> np.ndarray:
    """For each level of the signal, by ITU-R BT.2100."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, bright)
        return (scene * (_PEAK_NITS / _WHITE_NITS) ** (1 / 1.2)).astype(np.float32)
    root = signal ** (1 / 78.84375)
    share = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    return (share * 10_000 / _WHITE_NITS).astype(np.float32)
